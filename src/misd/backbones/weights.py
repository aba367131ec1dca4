"""Find a model's files, on the hub or in a folder, and identify them by content."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from misd.errors import MisdError, one_line, unknown
from misd.storage.checksums import file_digest, verify_downloads
from misd.storage.files import PathLike, local_copy

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")


@dataclass(frozen=True)
class ModelSpec:
    library: Literal["transformers", "open_clip"]
    repo: str = ""
    revision: str | None = None
    architecture: str = ""
    tag: str = ""


BACKBONES = {
    "clip-b32": ModelSpec("open_clip", architecture="ViT-B-32-quickgelu", tag="openai"),
    "clip-l14": ModelSpec("open_clip", architecture="ViT-L-14-quickgelu", tag="openai"),
    "siglip-b16": ModelSpec(
        "transformers", "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    ),
}
SECOND_ENCODERS = {
    "dinov2-small": ModelSpec(
        "transformers", "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    )
}


@dataclass(frozen=True)
class Weights:
    spec: ModelSpec
    path: Path
    """A folder for transformers and for self-describing open_clip models, else a checkpoint."""
    cache: bool = field(default=True, compare=False)
    """Whether the digests of its files may be kept on disk."""

    @property
    def digest(self) -> str:
        """Changes with the weights, the model's configuration, its tokeniser or its resizing."""
        if self.path.is_file():
            files = [self.path]
        else:
            has_safetensors = any(self.path.glob("*.safetensors"))
            weights = _WEIGHT_SUFFIXES[:1] if has_safetensors else _WEIGHT_SUFFIXES
            kinds = (*weights, ".json", ".model", ".txt")
            files = sorted(file for file in self.path.iterdir() if file.suffix in kinds)
        parts = [
            self.spec.architecture,
            self.spec.tag,
            *(file_digest(f, self.cache) for f in files),
        ]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def parse(name: str) -> ModelSpec:
    """A backbone's name, `ARCHITECTURE:TAG` for open_clip, a hub repository, or a folder."""
    if spec := (BACKBONES | SECOND_ENCODERS).get(name):
        return spec
    if Path(name).is_dir() or "/" in name:
        return ModelSpec("transformers", name.removeprefix("hf-hub:"))
    if ":" in name:
        architecture, tag = name.split(":", 1)
        return ModelSpec("open_clip", architecture=architecture, tag=tag)
    others = ["a hub repository (owner/name)", "a folder", "ARCHITECTURE:TAG of open_clip"]
    raise unknown("backbone", name, [*BACKBONES, *others])


def find_weights(name: str, folder: PathLike | None = None, cache: bool = True) -> Weights:
    spec = parse(name)
    if folder is not None and not Path(folder).exists():
        raise MisdError(f"the weights for {name} are not at {folder}")
    path = Path(folder) if folder is not None else Path(name) if Path(name).is_dir() else None
    path = path or local_copy(name) or _download(name, spec, cache)
    if spec.library == "open_clip":
        return Weights(spec, _checkpoint(path), cache)
    if (path / "open_clip_config.json").exists() and not (
        path / "preprocessor_config.json"
    ).exists():
        return Weights(ModelSpec("open_clip", spec.repo), path, cache)
    if not (path / "config.json").exists():
        raise MisdError(f"{path} holds no model: it has no config.json or open_clip_config.json")
    return Weights(spec, path, cache)


def _checkpoint(path: Path) -> Path:
    if path.is_file():
        return path
    for pattern in ("open_clip*", "*"):
        for suffix in _WEIGHT_SUFFIXES:
            if found := sorted(path.glob(pattern + suffix)):
                return found[0]
    raise MisdError(f"{path} holds no open_clip checkpoint ({', '.join(_WEIGHT_SUFFIXES)})")


def _download(name: str, spec: ModelSpec, cache: bool) -> Path:
    try:
        path = _from_open_clip(spec) if spec.library == "open_clip" else _from_hub(spec)
        verify_downloads(path.iterdir() if path.is_dir() else [path], cache)
        return path
    except MisdError:
        raise
    except Exception as error:  # the hub client raises many kinds, and open_clip wraps them
        raise MisdError(
            f"cannot get the weights of {name} ({one_line(error)}); put a copy in "
            f"local_copies/{name}, or name a folder with --weights or in params.yaml"
        ) from error


def _from_open_clip(spec: ModelSpec) -> Path:
    import open_clip

    pretrained = open_clip.get_pretrained_cfg(spec.architecture, spec.tag)
    if not pretrained:
        tags = open_clip.list_pretrained_tags_by_model(spec.architecture)
        if not tags:
            raise unknown("open_clip architecture", spec.architecture, open_clip.list_models())
        raise unknown(f"tag of {spec.architecture}", spec.tag, tags)
    return Path(open_clip.download_pretrained(pretrained))


def _from_hub(spec: ModelSpec) -> Path:
    from huggingface_hub import snapshot_download

    # Never *.py: no code from a model's repository is fetched, let alone run.
    for weights in ("*.safetensors", "*pytorch_model*.bin"):
        patterns = ["*.json", "*.model", "*.txt", weights]
        folder = Path(snapshot_download(spec.repo, revision=spec.revision, allow_patterns=patterns))
        if any(folder.glob(weights)):
            return folder
    raise FileNotFoundError(f"{spec.repo} has no weights file")
