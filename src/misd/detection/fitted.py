"""All that a fitted detector holds, and its file (docs/formats.md)."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from misd.classifier import Classifier
from misd.detection.policy import Policy, Summary
from misd.detection.subject import Subject
from misd.embeddings import check_features
from misd.errors import MisdError, one_line
from misd.kit.registry import find_method, installed_methods
from misd.method import Method
from misd.metrics.recalibration import Recalibration
from misd.metrics.selective import Threshold
from misd.storage.archive import read_archive, write_archive
from misd.storage.files import PathLike
from misd.storage.state import pack, unpack

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Fitted:
    subject: Subject
    classifier: Classifier
    policy: Policy

    def save(self, path: PathLike) -> None:
        policy, arrays = self.policy, {"text_features": self.classifier.text_features}
        home = type(policy.method).__module__
        about = {
            "subject": self.subject.model_dump(),
            "logit_scale": self.classifier.logit_scale,
            "logit_bias": self.classifier.logit_bias,
            "method": policy.name,
            "threshold": asdict(policy.threshold),
            "summary": asdict(policy.summary),
            "state": pack([policy.method, policy.recalibration], arrays, home),
        }
        write_archive(path, {"detector": json.dumps(about), **arrays}, FORMAT_VERSION)

    @classmethod
    def load(cls, path: PathLike, method: str | None = None) -> "Fitted":
        arrays = read_archive(path, FORMAT_VERSION)
        if "detector" not in arrays:
            raise MisdError(f"{path} is not a detector; make one with misd fit")
        try:
            return cls._from_arrays(arrays, method)
        except MisdError as error:
            raise MisdError(f"{path}: {error}") from error
        except Exception as error:  # a damaged file can hold anything
            raise MisdError(
                f"{path} is damaged ({type(error).__name__}: {one_line(error)}); fit it again"
            ) from error

    @classmethod
    def _from_arrays(cls, arrays: dict[str, np.ndarray], chosen: str | None) -> "Fitted":
        about = json.loads(arrays["detector"].item())
        name, subject = about["method"], Subject(**about["subject"])
        if chosen is None and name not in installed_methods():
            raise MisdError(
                f"it was fitted with the method {name!r}, and a file may not choose code to run; "
                "if you trust that method, name it with --method"
            )
        for key, array in arrays.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise MisdError(f"its array {key} holds NaN; fit it again")
        text = check_features("text_features", arrays["text_features"])
        if not len(text) == len(subject.classes) == len(subject.words):
            raise MisdError(f"it has {len(subject.classes)} classes but {len(text)} text_features")
        if not 0 < (scale := float(about["logit_scale"])) < np.inf:
            raise MisdError(f"its logit_scale is {scale:g}, which must be positive")
        kind = find_method(name if name in installed_methods() else chosen or name)
        method, recalibration = unpack(about["state"], arrays, kind.__module__)
        if not (isinstance(method, Method) and isinstance(recalibration, Recalibration | None)):
            raise TypeError("its state is not that of a method")
        threshold, summary = Threshold(**about["threshold"]), Summary(**about["summary"])
        if np.isnan(threshold.value):
            raise MisdError("its threshold is NaN; fit it again")
        policy = Policy(name, method, recalibration, threshold, summary)
        classifier = Classifier(text, scale, float(about["logit_bias"]))
        policy.apply(classifier.see(text[:2]))  # shapes that do not fit show now, not mid-run
        return cls(subject, classifier, policy)
