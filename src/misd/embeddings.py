"""One dataset as one backbone sees it: the record, its checks and its file (docs/formats.md)."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from misd.arrays import Floats, Ints
from misd.classifier import Classifier, Images
from misd.errors import MisdError
from misd.storage.archive import read_archive, write_archive
from misd.storage.files import PathLike
from misd.storage.rounding import from_bytes

FORMAT_VERSION = 1
MAX_CLASSES = 100_000


@dataclass(frozen=True, eq=False)
class Embeddings:
    train_features: Floats
    train_labels: Ints
    test_features: Floats
    test_labels: Ints
    text_features: Floats
    logit_scale: float
    logit_bias: float = 0.0
    class_names: list[str] = field(default_factory=list)
    dataset: str = "unnamed"
    backbone: str = "unknown"
    benchmark_text_features: Floats | None = None
    untuned_text_features: Floats | None = None
    train_second_features: Floats | None = None
    test_second_features: Floats | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in self._checked().items():
            object.__setattr__(self, name, value)

    def _checked(self) -> dict[str, Any]:
        given = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        checked: dict[str, Any] = {
            name: check_features(name, value)
            for name, value in given.items()
            if name.endswith("features") and value is not None
        }
        _check_shapes(checked)
        classes = len(checked["text_features"])
        for split in ("train", "test"):
            name, rows = f"{split}_labels", len(checked[f"{split}_features"])
            checked[name] = check_labels(name, given[name], rows, classes)
        for name in ("logit_scale", "logit_bias"):
            checked[name] = _number(name, given[name])
        if not 0 < checked["logit_scale"] <= 1e6:
            raise MisdError(
                f"logit_scale is {checked['logit_scale']:g}; it must be the positive multiplier "
                "itself, 100 for CLIP"
            )
        names = list(self.class_names) or [str(label) for label in range(classes)]
        if len(names) != classes:
            raise MisdError(f"class_names has {len(names)} names for {classes} text_features")
        return checked | {"class_names": names}

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self.text_features, self.logit_scale, self.logit_bias)

    @cached_property
    def train(self) -> Images:
        return self.classifier.see(self.train_features, self.train_second_features)

    @cached_property
    def test(self) -> Images:
        return self.classifier.see(self.test_features, self.test_second_features)

    def arrays(self) -> dict[str, Any]:
        """As its file holds them."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        values["provenance"] = json.dumps(self.provenance, sort_keys=True)
        return {name: value for name, value in values.items() if value is not None}

    def save(self, path: PathLike) -> None:
        write_archive(path, self.arrays(), FORMAT_VERSION)

    @classmethod
    def load(cls, path: PathLike) -> "Embeddings":
        arrays = from_bytes(read_archive(path, FORMAT_VERSION))
        required = [f.name for f in fields(cls) if f.default is f.default_factory is MISSING]
        if missing := [name for name in required if name not in arrays]:
            raise MisdError(f"{path} lacks {', '.join(missing)}; it needs {', '.join(required)}")
        values: dict[str, Any] = {"dataset": np.array(Path(path).stem)}
        values |= {f.name: arrays[f.name] for f in fields(cls) if f.name in arrays}
        values |= descriptions(values)
        try:
            return cls(**values)
        except MisdError as error:
            raise MisdError(f"{path}: {error}") from error


def descriptions(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """A file's arrays of text, as the record holds them."""
    texts = {"dataset", "backbone", "provenance"} & arrays.keys()
    found: dict[str, Any] = {name: " ".join(_texts(arrays[name])) for name in texts}
    found["class_names"] = _texts(arrays.get("class_names", np.array([])))
    return found | {"provenance": _provenance(found.get("provenance", "{}"))}


def check_features(name: str, values: Any) -> Floats:
    features = np.asarray(values)
    if features.ndim != 2 or features.dtype.kind not in "fiu" or not features.shape[1]:
        raise MisdError(
            f"{name} must be a matrix of numbers, one row a vector, not {features.dtype} of "
            f"shape {features.shape}"
        )
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=False)
    for fault, rows in (
        ("holds NaN or infinity", ~np.isfinite(features).all(1)),
        ("is a zero vector", ~features.any(1)),
    ):
        if rows.any():
            raise MisdError(f"{name}: row {rows.argmax()} {fault}; embed it again or drop it")
    return features


def check_labels(name: str, values: Any, rows: int, classes: int) -> Ints:
    labels = np.asarray(values)
    labels = labels[:, 0] if labels.shape == (rows, 1) else labels
    if labels.shape != (rows,):
        raise MisdError(f"{name} has shape {labels.shape}, but there are {rows} feature rows")
    if labels.dtype.kind not in "iufb" or (labels.dtype.kind == "f" and (labels % 1 != 0).any()):
        raise MisdError(f"{name} must be whole numbers from 0 to {classes - 1}")
    outside = (labels < 0) | (labels >= classes)
    if outside.any():
        raise MisdError(
            f"{name}: label {labels[outside][0]} in row {outside.argmax()} is out of range; "
            f"{classes} classes are numbered 0 to {classes - 1}"
        )
    return labels.astype(np.int64)


def _check_shapes(features: dict[str, Floats]) -> None:
    classes, width = features["text_features"].shape
    if not 2 <= classes <= MAX_CLASSES:
        raise MisdError(f"text_features has {classes} rows; it needs 2 to {MAX_CLASSES:,} classes")
    if not len(features["test_features"]):
        raise MisdError("test_features has no rows")
    seconds = [matrix for name, matrix in features.items() if "second" in name]
    if len(seconds) == 1:
        raise MisdError("train_second_features and test_second_features must come together")
    for name, matrix in features.items():
        split = "text" if "text" in name else name.split("_")[0]
        rows = len(features[f"{split}_features"])
        expected = (rows, seconds[0].shape[1] if "second" in name else width)
        if matrix.shape != expected:
            raise MisdError(
                f"{name} has shape {matrix.shape}, but text_features {(classes, width)} and the "
                f"other arrays call for {expected}"
            )


def _number(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise MisdError(f"{name} must be one finite number")
    return float(array.item())


def _texts(array: np.ndarray) -> list[str]:
    values = array.ravel().tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]


def _provenance(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"note": text}
