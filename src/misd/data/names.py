"""From folder names to words, and from words to prompts."""

import re
import unicodedata

from misd.errors import MisdError

PLAIN_TEMPLATE = "a photo of a {}"
NO_CLASS = "(none)"
"""The label of an image of no known class."""


def to_label(name: str) -> str:
    """One spelling for each class: macOS stores accents as separate marks."""
    name = name.encode(errors="backslashreplace").decode()  # a folder's name may not be UTF-8
    return NO_CLASS if name.strip().casefold() == NO_CLASS else unicodedata.normalize("NFC", name)


def to_words(name: str) -> str:
    """`AnnualCrop`, `sea_ice` and `001.Black_footed_Albatross` as a prompt wants them."""
    text = unicodedata.normalize("NFC", name).strip()
    # A number is an index when a dot follows or a zero leads; `7 up` and `3d_printer` keep theirs.
    text = re.sub(r"^(\d+\.|0\d+[_\- ])[_\- ]*(?=[^\W\d])", "", text)
    spaced = [
        f" {letter}"
        if letter.isupper() and text[:at][-2:].isalpha() and before.islower() and at > 1
        else letter
        for at, (before, letter) in enumerate(zip(f" {text}", text, strict=False))
    ]
    return " ".join("".join(spaced).replace("_", " ").split()).lower() or name


def match_key(name: str) -> str:
    """Equal for two spellings of one class name."""
    return "".join(filter(str.isalnum, to_words(plain_number(name))))


def plain_number(name: str) -> str:
    """Excel saves the label 001 as 1, and pandas as 1.0."""
    return re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", name)


def check_template(template: str) -> str:
    if "{}" not in template:
        raise MisdError(f"the prompt {template!r} needs {{}} where the class name goes")
    return template


def fill(template: str, class_name: str) -> str:
    return check_template(template).replace("{}", class_name)
