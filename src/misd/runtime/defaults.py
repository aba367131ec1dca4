"""Defaults that the library and the command share. It imports nothing, so `--help` stays quick."""

DEFAULT_BACKBONE = "siglip-b16"
DEFAULT_METHODS = ("zero-shot", "temperature", "lmn", "second-opinion")
