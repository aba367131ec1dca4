"""A model that only a file names, and not the user, must load without a download."""

from pathlib import Path

from misd.encoders.model_files import OPEN_CLIP_CONFIG, WEIGHT_SUFFIXES, settings
from misd.encoders.weights import BACKBONES, SECOND_ENCODERS, ModelSpec, is_place, parse
from misd.errors import MisdError
from misd.storage.files import PathLike, local_copy


def weights_on_disk(name: str, weights: PathLike | None) -> PathLike | None:
    """What to pass as `weights`, so that nothing is fetched but misd's own backbones."""
    if name in BACKBONES | SECOND_ENCODERS and not weights:
        return None
    spec = parse(name)
    path = weights or (name if is_place(name) else local_copy(name) or _cached_weights(spec))
    if not path or not all(map(_snapshot, _other_repositories(spec, Path(path)))):
        raise MisdError(
            f"the file names the model {name[:200]!r}, which needs a download; if you trust it, "
            "confirm it with --backbone and that name"
        )
    return path


def _cached_weights(spec: ModelSpec) -> Path | None:
    repo, pattern = spec.repo, "*"
    if spec.library == "open_clip":
        import open_clip

        known = open_clip.get_pretrained_cfg(spec.architecture, spec.tag)
        repo, pattern = known.get("hf_hub", "").rpartition("/")[0], "open_clip*"
    folder = _snapshot(repo)
    has_weights = folder and any(file.suffix in WEIGHT_SUFFIXES for file in folder.glob(pattern))
    return folder if has_weights else None


def _snapshot(repo: str) -> Path | None:
    """Where the hub's client keeps what it has of this repository."""
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    if not (home / "refs/main").is_file():
        return None
    return home / "snapshots" / (home / "refs/main").read_text().strip()


def _other_repositories(spec: ModelSpec, path: Path) -> list[str]:
    """Those from which open_clip takes a text tower's configuration, or a tokeniser."""
    if not spec.architecture:
        config = settings(path / OPEN_CLIP_CONFIG)
        return [str(value) for key, value in config if key == "hf_model_name" and value]
    import open_clip

    text = (open_clip.get_model_config(spec.architecture) or {}).get("text_cfg", {})
    return [text[key] for key in ("hf_model_name", "hf_tokenizer_name") if text.get(key)]
