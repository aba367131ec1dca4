"""All that a fitted detector holds, and its file (docs/formats.md)."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from misd.arrays import Floats
from misd.classifier import Classifier, Images
from misd.detector.candidates import Candidates
from misd.detector.deciding import Policy, Summary
from misd.detector.familiarity import Familiarity
from misd.detector.known import Known
from misd.detector.novelty import Novelty
from misd.detector.scorecard import Scorecard
from misd.detector.strangers import Strangers
from misd.detector.subject import Subject, refuse_other_text
from misd.detector.thresholds import Goal
from misd.detector.view import View
from misd.embeddings import check_features
from misd.errors import MisdError, one_line
from misd.kit.registry import find_method, installed_methods
from misd.method import Method
from misd.metrics.recalibration import Recalibration
from misd.metrics.selective import Threshold
from misd.storage.archive import read_archive, write_archive
from misd.storage.files import PathLike
from misd.storage.state import pack, unpack

FORMAT_VERSION = 2
_RECORDS = {"goal": Goal, "novelty": Novelty, "familiarity": Familiarity, "candidates": Candidates}
_RECORDS |= {"strangers": Strangers, "scorecard": Scorecard}
"""The fields of a policy that version 2 added."""
_KNOWN = ("directions", "labels", "roles")


@dataclass(frozen=True, eq=False)
class Fitted:
    subject: Subject
    classifier: Classifier
    policy: Policy
    view: View | None = None
    known: Known | None = None

    @property
    def sees(self) -> View:
        return self.view or View(self.classifier.text_features.shape[1])

    def see(self, features: Any, logits: Any = None) -> Images:
        return self.sees.see(self.classifier, features, logits)

    def refuse_other(self, theirs: Subject, text: Floats | None) -> None:
        """Embeddings from another model, prompt or classes. They may lack the classes added."""
        every, own = len(self.subject.classes), len(self.subject.classes) - self.sees.added
        count = own if own in (len(theirs.classes), len(() if text is None else text)) else every
        ours = self.subject.model_copy(update={"classes": self.subject.classes[:count]})
        if not (self.classifier.has_text or self.sees.takes_logits):
            ours.classes, ours.template = [], ""  # its answers rest on neither
        ours.refuse_other_model(theirs.model_copy(update={} if ours.classes else {"classes": []}))
        if text is not None and self.classifier.has_text:
            refuse_other_text(text, self.classifier.text_features[:count])

    def save(self, path: PathLike) -> None:
        policy, classifier = self.policy, self.classifier
        arrays = {"text_features": classifier.text_features} if classifier.has_text else {}
        home = type(policy.method).__module__
        about = {
            "subject": self.subject.model_dump(),
            "logit_scale": classifier.logit_scale,
            "logit_bias": classifier.logit_bias,
            "method": policy.name,
            "threshold": asdict(policy.threshold),
            "summary": asdict(policy.summary),
            "state": pack([policy.method, policy.recalibration], arrays, home),
            "view": asdict(self.sees),
        }
        for name, kind in _RECORDS.items():
            about[name] = pack(getattr(policy, name), arrays, kind.__module__)
        if known := self.known:
            about["known_paths"] = known.paths
            arrays |= {f"known_{name}": getattr(known, name) for name in _KNOWN}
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
        classifier = _classifier(about, arrays, subject)
        kind = find_method(name if name in installed_methods() else chosen or name)
        method, recalibration = unpack(about["state"], arrays, kind.__module__)
        if not (isinstance(method, Method) and isinstance(recalibration, Recalibration | None)):
            raise TypeError("its state is not that of a method")
        threshold, summary = Threshold(**about["threshold"]), Summary(**about["summary"])
        if np.isnan(threshold.value):
            raise MisdError("its threshold is NaN; fit it again")
        records = {name: _record(about.get(name), arrays, kind) for name, kind in _RECORDS.items()}
        policy = Policy(name, method, recalibration, threshold, summary, **records)
        view = View(**about["view"]) if "view" in about else None
        fitted = cls(subject, classifier, policy, view, _known(about, arrays))
        fitted.try_out()
        return fitted

    def try_out(self) -> None:
        """Shapes that do not fit show now, and not in the middle of a run."""
        view, classes = self.sees, len(self.subject.classes)
        features = self.known.directions[:2] if self.known else np.empty(0)
        if not len(features):
            features = np.ones((1, view.width))
        logits = np.zeros((len(features), classes - view.added)) if view.takes_logits else None
        self.policy.judge(self.see(features, logits))
        if self.known and self.known.labels.max(initial=0) >= classes:
            raise ValueError("a remembered label is out of range")


def _classifier(
    about: dict[str, Any], arrays: dict[str, np.ndarray], subject: Subject
) -> Classifier:
    if "view" in about and "text_features" not in arrays:
        return Classifier.without_text(len(subject.classes))
    text = check_features("text_features", arrays["text_features"])
    if not len(text) == len(subject.classes) == len(subject.words):
        raise MisdError(f"it has {len(subject.classes)} classes but {len(text)} text_features")
    if not 0 < (scale := float(about["logit_scale"])) < np.inf:
        raise MisdError(f"its logit_scale is {scale:g}, which must be positive")
    return Classifier(text, scale, float(about["logit_bias"]))


def _record(tree: Any, arrays: dict[str, np.ndarray], kind: type) -> Any:
    record = unpack(tree, arrays, kind.__module__)
    if record is not None and not isinstance(record, kind):
        raise TypeError(f"it holds something else in the place of its {kind.__name__}")
    return record


def _known(about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Known | None:
    if "known_paths" not in about:
        return None
    columns = {name: arrays[f"known_{name}"] for name in _KNOWN}
    if {len(column) for column in columns.values()} != {len(about["known_paths"])}:
        raise ValueError("its remembered images differ in number")
    return Known(**columns, paths=list(map(str, about["known_paths"])))
