"""Find a model's files, on the hub or in a folder, and identify them by content."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from misd.encoders import model_files
from misd.encoders.model_files import OPEN_CLIP_CONFIG, WEIGHT_SUFFIXES, settings
from misd.errors import MisdError, unknown, why_unreachable
from misd.storage import local_models
from misd.storage.checksums import file_digest, verify_downloads
from misd.storage.files import PathLike, local_copy


@dataclass(frozen=True)
class ModelSpec:
    library: Literal["transformers", "open_clip"]
    repo: str = ""
    revision: str | None = None
    architecture: str = ""
    tag: str = ""


BACKBONES = {
    "clip-b32": ModelSpec(
        "open_clip",
        "timm/vit_base_patch32_clip_224.openai",
        "a6f597a30f7b82c51704746581f9a4e41421e878",
        "ViT-B-32-quickgelu",
        "openai",
    ),
    "clip-b16": ModelSpec(
        "open_clip",
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        "ViT-B-16-quickgelu",
        "openai",
    ),
    "clip-l14": ModelSpec(
        "open_clip",
        "timm/vit_large_patch14_clip_224.openai",
        "18d0535469bb561bf468d76c1d73aa35156c922b",
        "ViT-L-14-quickgelu",
        "openai",
    ),
    "siglip-b16": ModelSpec(
        "transformers", "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    ),
}
_OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
SECOND_ENCODERS = {
    "dinov2-small": ModelSpec(
        "transformers", "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    )
}


@dataclass(frozen=True)
class Weights:
    spec: ModelSpec
    path: Path
    """It is the model's folder, or a checkpoint file if the spec names an architecture."""
    cache: bool = field(default=True, compare=False)
    """If this is False, the checksums of the files are not kept on disk."""

    @property
    def reads_text(self) -> bool:
        return ("model_type", "dinov2") not in settings(self.path / "config.json")

    @property
    def digest(self) -> str:
        """Return a checksum of the weights, the configuration, the tokeniser and the resizing."""
        if self.path.is_file():
            files = [self.path]
        else:
            has_safetensors = any(self.path.glob("*.safetensors"))
            weights = WEIGHT_SUFFIXES[:1] if has_safetensors else WEIGHT_SUFFIXES
            kinds = (*weights, ".json", ".model", ".txt")
            files = sorted(file for file in self.path.iterdir() if file.suffix in kinds)
        parts = [
            self.spec.architecture,
            self.spec.tag,
            *(file_digest(f, self.cache) for f in files),
        ]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def parse(name: str) -> ModelSpec:
    """Parse a backbone's name, open_clip's `ARCHITECTURE:TAG`, a hub repository or a folder."""
    if spec := (BACKBONES | SECOND_ENCODERS).get(name):
        return spec
    if is_place(name) or "/" in name:
        return ModelSpec("transformers", name.removeprefix("hf-hub:"))
    if ":" in name:
        architecture, tag = name.split(":", 1)
        return ModelSpec("open_clip", architecture=architecture, tag=tag)
    others = ["a hub repository (owner/name)", "a folder", "ARCHITECTURE:TAG of open_clip"]
    raise unknown("backbone", name, [*BACKBONES, *others])


def is_place(name: str) -> bool:
    """Return whether the name stands for a folder, even a deleted one or one on another machine."""
    looks_like_path = Path(name).is_absolute() or name.startswith(".")  # No hub name does.
    return looks_like_path or Path(name).is_dir() or local_models.is_shared_name(name)


def anchored(name: PathLike) -> str:
    """Return the absolute path of a model on this machine, and any other name as it is."""
    name = local_models.path_of(str(name))
    return str(Path(name).resolve() if _is_local(name) else name)


def shared_name(name: PathLike, checksum: str) -> str:
    """Return what a file may call the model. A local one gets a name and checksum, and no path."""
    whole_name = os.path.abspath(name) if _is_local(name) else str(name)
    return local_models.shared_name(whole_name, checksum)


def _is_local(name: PathLike) -> bool:
    return bool(name) and Path(name).exists() and name not in BACKBONES


def find_weights(name: str, folder: PathLike | None = None, cache: bool = True) -> Weights:
    """Locate and check a model's files, and download them if there is no local copy."""
    spec = parse(name)
    if folder is None and is_place(name):
        folder = name
    folder = folder and local_models.path_of(str(folder))
    if folder is not None and not Path(folder).exists():
        problem = f"the weights for {name} are not at {folder}"
        if local_models.is_shared_name(str(folder)):
            problem = f"the weights {folder} were a local copy, and are not found here"
        raise MisdError(f"{problem}; name their place with --weights")
    path = Path(folder) if folder is not None else local_copy(name) or _download(name, spec, cache)
    model_files.refuse_adapter(path)
    if spec.library == "open_clip":
        return Weights(spec, model_files.checkpoint(path), cache)
    if path.is_file():
        raise MisdError(
            f"{path} is a file; name the model's folder, or give an open_clip checkpoint as "
            "--weights beside --backbone ARCHITECTURE:TAG"
        )
    if (path / OPEN_CLIP_CONFIG).exists() and not (path / "preprocessor_config.json").exists():
        model_files.check_open_clip_folder(path)
        return Weights(ModelSpec("open_clip", spec.repo), path, cache)
    model_files.check_transformers_folder(path)
    return Weights(spec, path, cache)


def _download(name: str, spec: ModelSpec, cache: bool) -> Path:
    try:
        path = _from_open_clip(spec) if spec.library == "open_clip" else _from_hub(spec)
        verify_downloads(path.iterdir() if path.is_dir() else [path], cache)
        return path
    except MisdError:
        raise
    except Exception as error:  # The hub client raises many kinds, and open_clip wraps them.
        raise MisdError(
            f"cannot get the weights of {name} ({why_unreachable(error)}); put a copy in "
            f"local_copies/{name}, or name a folder with --weights or in params.yaml"
        ) from error


def _from_open_clip(spec: ModelSpec) -> Path:
    """Download the safetensors file.

    After any network error, open_clip's own download falls back to the pickle, whose checksum
    differs.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if spec.revision:
        return Path(hf_hub_download(spec.repo, _OPEN_CLIP_WEIGHTS, revision=spec.revision))

    import open_clip

    pretrained = open_clip.get_pretrained_cfg(spec.architecture, spec.tag)
    if not pretrained:
        tags = open_clip.list_pretrained_tags_by_model(spec.architecture)
        if not tags:
            raise unknown("open_clip architecture", spec.architecture, open_clip.list_models())
        raise unknown(f"tag of {spec.architecture}", spec.tag, tags)
    if (repo := pretrained.get("hf_hub", "")).endswith("/"):
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repo.rstrip("/"), _OPEN_CLIP_WEIGHTS))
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


def weights_on_disk(name: str, weights: PathLike | None) -> PathLike | None:
    """Return the `weights` for a model that a stored file names, without a download.

    A file may come from anyone, so the only downloads that it may start are misd's own backbones.
    """
    if name in BACKBONES | SECOND_ENCODERS and not weights:
        return None
    spec = parse(name)
    path = weights or (name if is_place(name) else local_copy(name) or _cached_weights(spec))
    path = path and local_models.path_of(str(path))
    if not path or not all(map(_cached_snapshot, _other_repositories(spec, Path(path)))):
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
    folder = _cached_snapshot(repo)
    has_weights = folder and any(file.suffix in WEIGHT_SUFFIXES for file in folder.glob(pattern))
    return folder if has_weights else None


def _cached_snapshot(repo: str) -> Path | None:
    """Return the folder in which the hub's client has cached this repository, if it has."""
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    if not (home / "refs/main").is_file():
        return None
    return home / "snapshots" / (home / "refs/main").read_text().strip()


def _other_repositories(spec: ModelSpec, path: Path) -> list[str]:
    """Return the repositories from which open_clip would fetch a text tower or a tokeniser."""
    if not spec.architecture:
        config = settings(path / OPEN_CLIP_CONFIG)
        return [str(value) for key, value in config if key == "hf_model_name" and value]
    import open_clip

    text = (open_clip.get_model_config(spec.architecture) or {}).get("text_cfg", {})
    return [text[key] for key in ("hf_model_name", "hf_tokenizer_name") if text.get(key)]
