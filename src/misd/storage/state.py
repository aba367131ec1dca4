"""A fitted method as JSON and arrays. Loading runs no code that the file could choose."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from misd.errors import MisdError

_OWN_MODULES = ("misd.learning.", "misd.methods.", "misd.metrics.", "misd.classifier")
_CONTAINERS = {"list": list, "tuple": tuple}


def _may_store(kind: type, home: str) -> bool:
    """Plain records of misd and of the method's own module, and scikit-learn's estimators."""
    is_estimator = kind.__module__.startswith("sklearn.") and hasattr(kind, "get_params")
    return kind.__module__ == home or kind.__module__.startswith(_OWN_MODULES) or is_estimator


def pack(value: Any, arrays: dict[str, np.ndarray], home: str, place: str = "self") -> Any:
    """A tree that JSON can hold. Arrays are added to `arrays`. `home` is the method's module."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays[name := f"state{len(arrays)}"] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return {type(value).__name__: [pack(item, arrays, home, f"{place}[]") for item in value]}
    if type(value) is dict:
        return {"dict": [pack(pair, arrays, home, place)["tuple"] for pair in value.items()]}
    kind = type(value)
    if not (_may_store(kind, home) and hasattr(value, "__dict__")) or isinstance(value, tuple):
        raise MisdError(
            f"{place} is a {kind.__name__}, which cannot be saved without pickle; keep numbers, "
            "text and numpy arrays, or lists, dicts and dataclasses of them"
        )
    fields = {k: pack(field, arrays, home, f"{place}.{k}") for k, field in vars(value).items()}
    module = "" if kind.__module__ == home else kind.__module__
    return {"object": [module, kind.__name__, fields]}


def unpack(tree: Any, arrays: Mapping[str, np.ndarray], home: str) -> Any:
    """Only classes that are already imported are found, and their constructors do not run."""
    if not isinstance(tree, dict):
        return tree
    [(tag, content)] = tree.items()
    if tag in ("array", "scalar"):
        return arrays[content] if tag == "array" else arrays[content][()]
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](unpack(item, arrays, home) for item in content)
    if tag == "dict":
        return dict(unpack({"tuple": pair}, arrays, home) for pair in content)
    module, name, fields = content
    kind = vars(sys.modules[module or home]).get(name) if (module or home) in sys.modules else None
    if not (isinstance(kind, type) and _may_store(kind, home)):
        raise MisdError(f"it names the class {module}.{name}, which the method does not use")
    value: Any = object.__new__(kind)
    vars(value).update({key: unpack(field, arrays, home) for key, field in fields.items()})
    return value
