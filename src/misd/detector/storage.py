"""Write and read a detector's file, which docs/formats.md describes."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from misd.classifier import Classifier
from misd.datasets.classes import ClassNames
from misd.detector.labels import RememberedImages
from misd.detector.model import InputFormat, Model, ModelIdentity, require_same
from misd.detector.prediction import FitRequest, FittedDetector
from misd.detector.rule import CalibratedMethod
from misd.detector.upgrade import upgraded
from misd.embeddings import check_features
from misd.encoders.weights import anchored
from misd.errors import MisdError, one_line
from misd.kit.registry import built_in_methods, find_method, installed_methods
from misd.storage.archive import read_archive, write_archive
from misd.storage.cache import read_note, write_note
from misd.storage.files import PathLike
from misd.storage.local_models import path_of
from misd.storage.state import pack, unpack

FORMAT_VERSION = 4
_REMEMBERED = ("directions", "labels", "roles")


def save(detector: FittedDetector, path: PathLike, cache: bool = True) -> None:
    """Write the detector. The paths of its images and sources go to this machine's cache."""
    model, classifier, remembered = detector.model, detector.model.classifier, detector.remembered
    arrays = {"text_features": classifier.text_features} if classifier.has_text else {}
    calibration = dict(vars(detector.calibrated))
    name, method = calibration.pop("name"), calibration.pop("method")
    about = {
        "subject": model.identity.shared().model_dump(),
        "logit_scale": classifier.logit_scale,
        "logit_bias": classifier.logit_bias,
        "view": asdict(model.inputs),
        "method": _without_folder(name),
        "state": pack(method, arrays, type(method).__module__),
        "calibration": pack(calibration, arrays, CalibratedMethod.__module__),
        "known_checksums": remembered.checksums,
        "asked": asdict(detector.request) | {"method": _without_folder(detector.request.method)},
        "knows_target": detector.knows_target,
    }
    arrays |= {f"known_{column}": getattr(remembered, column) for column in _REMEMBERED}
    text = json.dumps(about)
    write_archive(path, {"detector": text, **arrays}, FORMAT_VERSION)
    if cache and (any(remembered.paths) or detector.arguments):
        paths = {"paths": remembered.paths, "arguments": detector.arguments}
        write_note(_paths_note(text), json.dumps(paths))


def _without_folder(method: str) -> str:
    """Return a method's name, without the folder of its file."""
    return method if Path(method).name == method else f"./{Path(method).name}"


def _paths_note(about: str) -> str:
    return f"fits/{hashlib.sha256(about.encode()).hexdigest()}.json"


def _with_paths(detector: FittedDetector, about: str) -> FittedDetector:
    """Add the paths that `save` left in the cache, unless it ran on another machine."""
    with suppress(ValueError, KeyError):
        cached = json.loads(read_note(_paths_note(about)) or "")
        remembered = replace(detector.remembered, paths=cached["paths"])
        return replace(detector, remembered=remembered, arguments=tuple(cached["arguments"]))
    return detector


def load(
    path: PathLike,
    *,
    method: str | None = None,
    backbone: str | None = None,
    template: str | None = None,
    class_names: ClassNames | None = None,
    weights: PathLike | None = None,
    cache: bool = True,
) -> FittedDetector:
    """Read a detector of any format version. `Detector.load` describes the arguments."""
    arrays = read_archive(path, FORMAT_VERSION)
    if "detector" not in arrays:
        raise MisdError(f"{path} is not a detector; make one with misd fit")
    try:
        detector = _from_arrays(arrays, method)
    except MisdError as error:
        raise MisdError(f"{path}: {error}") from error
    except Exception as error:  # A damaged file can hold anything.
        raise MisdError(
            f"{path} is damaged ({type(error).__name__}: {one_line(error)}); fit it again"
        ) from error
    identity = detector.model.identity
    if backbone:
        identity.relocate(backbone, weights, cache)
        require_same("model", anchored(backbone), identity.backbone)
    require_same("prompt", template, identity.template)
    if class_names is not None:
        identity.require_classes(class_names)
    return _with_paths(detector, arrays["detector"].item()) if cache else detector


def _from_arrays(arrays: dict[str, np.ndarray], chosen: str | None) -> FittedDetector:
    about = json.loads(arrays["detector"].item())
    name, identity = about["method"], ModelIdentity(**about["subject"])
    identity.backbone, identity.weights = path_of(identity.backbone), path_of(identity.weights)
    is_installed = name in built_in_methods() or name in installed_methods()  # Plugins are slow.
    if chosen is None and not is_installed:
        raise MisdError(
            f"it was fitted with the method {name!r}, and a file may not choose code to run; "
            "if you trust that method, name it with --method"
        )
    for key, array in arrays.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise MisdError(f"its array {key} holds NaN; fit it again")
    about = upgraded(about, arrays)
    model = Model(identity, _classifier(about, arrays, identity), InputFormat(**about["view"]))
    if chosen and not is_installed:
        name = about["asked"]["method"] = chosen
    calibrated = CalibratedMethod(
        name,
        unpack(about["state"], arrays, find_method(name).__module__),
        **unpack(about["calibration"], arrays, CalibratedMethod.__module__),
    )
    for record in (calibrated, *calibrated.rules):
        _check_types(record)
    if np.isnan(calibrated.rule.threshold.value):
        raise MisdError("its threshold is NaN; fit it again")
    remembered = _remembered(about, arrays, len(identity.classes))
    request = FitRequest(**about["asked"])
    detector = FittedDetector(model, calibrated, remembered, request, about["knows_target"])
    detector.check_shapes()
    return detector


def _classifier(
    about: dict[str, Any], arrays: dict[str, np.ndarray], identity: ModelIdentity
) -> Classifier:
    if "text_features" not in arrays:
        return Classifier.without_text(len(identity.classes))
    text = check_features("text_features", arrays["text_features"])
    if not len(text) == len(identity.classes) == len(identity.words):
        raise MisdError(f"it has {len(identity.classes)} classes but {len(text)} text_features")
    scale = float(about["logit_scale"])
    if not 0 < scale < np.inf:
        raise MisdError(f"its logit_scale is {scale:g}, which must be positive")
    return Classifier(text, scale, float(about["logit_bias"]))


def _check_types(record: Any) -> None:
    """Raise unless each field of the dataclass holds the type that it declares."""
    for field in fields(record):
        kinds: Any = get_args(field.type) if isinstance(field.type, UnionType) else [field.type]
        if not isinstance(getattr(record, field.name), tuple(get_origin(k) or k for k in kinds)):
            raise TypeError(f"it holds something else in the place of its {field.name}")


def _remembered(
    about: dict[str, Any], arrays: dict[str, np.ndarray], classes: int
) -> RememberedImages:
    checksums = about["known_checksums"]
    paths = about.get("known_paths", [""] * len(checksums))
    columns = {name: arrays[f"known_{name}"] for name in _REMEMBERED}
    if {len(column) for column in (*columns.values(), paths)} != {len(checksums)}:
        raise ValueError("its remembered images differ in number")
    if columns["labels"].max(initial=0) >= classes:
        raise ValueError("a remembered label is out of range")
    return RememberedImages(**columns, paths=list(map(str, paths)), checksums=checksums)
