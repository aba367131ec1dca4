"""The file that `misd new-method` starts an author with."""

import re
from pathlib import Path

from misd.errors import MisdError
from misd.storage.files import write_text

_TEMPLATE = '''"""{name}: its source, then its formula.

As a start: the log-odds of the prediction, plus that of the shots given the same prediction.
"""

from typing import Self

import numpy as np

from misd.arrays import Floats, log_odds
from misd.classifier import Images
from misd.method import Method, Task


class {class_name}(Method):
    def fit(self, task: Task) -> Self:
        predicted, classes = task.shots.prediction, task.classifier.class_count
        right = np.bincount(predicted[task.correct], minlength=classes)
        wrong = np.bincount(predicted[~task.correct], minlength=classes)
        self.trust = np.log((right + 1) / (wrong + 1))
        return self

    def score(self, images: Images) -> Floats:
        return log_odds(images.logits, images.prediction) + self.trust[images.prediction]
'''


def new_method(name: str, folder: Path) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise MisdError(f"{name!r} is no method name; use lower case and hyphens, like my-idea")
    path = folder / f"{name.replace('-', '_')}.py"
    if path.exists():
        raise MisdError(f"{path} exists; choose another name")
    class_name = name.title().replace("-", "")
    taken = class_name in ("Self", "Floats", "Images", "Method", "Task", "None", "True", "False")
    write_text(path, _TEMPLATE.format(name=name, class_name="My" * taken + class_name))
    return path
