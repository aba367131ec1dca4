"""Find a method by name: a file of misd/methods, an entry point, an import path or a file."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from misd.errors import MisdError, one_line, unknown
from misd.method import Method

BUILT_IN_FOLDER = Path(__file__).parents[1] / "methods"
ENTRY_POINT_GROUP = "misd.methods"


def built_in_methods() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in BUILT_IN_FOLDER.glob("[!_.]*.py"))


def installed_methods() -> list[str]:
    return [*built_in_methods(), *(point.name for point in entry_points(group=ENTRY_POINT_GROUP))]


def short_name(name: str) -> str:
    """What results call a method that is given as `my_idea.py` or `package.my_idea:Class`."""
    module = Path(name).stem if name.endswith(".py") else name.split(":")[0].split(".")[-1]
    return module.replace("_", "-") if name.endswith(".py") or ":" in name else name


def find_method(name: str) -> type[Method]:
    plugins = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name in built_in_methods():
        target = f"misd.methods.{name.replace('-', '_')}"
    elif name in plugins or name.endswith(".py") or ":" in name:
        target = plugins.get(name, name)
    else:
        raise unknown("method", name, installed_methods())
    location, _, class_name = (target, "", "") if target.endswith(".py") else target.partition(":")
    try:
        module = _import(location)
    except Exception as error:  # an author's file may raise anything
        raise MisdError(f"cannot import the method {name}: {one_line(error)}") from error
    found = [
        value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Method) and not inspect.isabstract(value)
        if (key == class_name if class_name else value.__module__ == module.__name__)
    ]
    if len(found) != 1:
        raise MisdError(
            f"{target} must define one subclass of misd.Method with a score method, "
            f"but has {len(found)}"
        )
    return found[0]


def make_method(name: str, settings: Mapping[str, Any] | None = None) -> Method:
    """Settings are checked against the names and types in the method's constructor."""
    method_class = find_method(name)
    accepted = inspect.signature(method_class).parameters
    types = get_type_hints(method_class.__init__, include_extras=True) if settings else {}
    checked = {}
    for key, value in (settings or {}).items():
        if key not in accepted:
            raise unknown(f"setting of {name}", key, accepted or ["(it has none)"])
        try:
            adapter = TypeAdapter(types.get(key, Any), config=ConfigDict(allow_inf_nan=False))
            checked[key] = adapter.validate_python(value)
        except ValidationError as error:
            raise MisdError(f"{name}: {key} is {value!r}: {error.errors()[0]['msg']}") from error
    return method_class(**checked)


def _import(location: str) -> ModuleType:
    if not location.endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")  # as `python -c` would, so that a package in this folder is found
        return importlib.import_module(location)
    spec = importlib.util.spec_from_file_location(f"misd_file_{Path(location).stem}", location)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
