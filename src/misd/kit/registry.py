"""Find a method by name: a file of misd/methods, an entry point, an import path, a Python file,
a program or a table of scores."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Collection, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from misd.errors import MisdError, unknown
from misd.kit.imports import make_importable
from misd.kit.program import Program, program_at
from misd.kit.score_table import SUFFIXES, ScoreTable, table_at
from misd.kit.tracebacks import FAULTS, in_words, with_traceback
from misd.method import Method

BUILT_IN_FOLDER = Path(__file__).parents[1] / "methods"
ENTRY_POINT_GROUP = "misd.methods"
_CHECKING = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def built_in_methods() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in BUILT_IN_FOLDER.glob("[!_.]*.py"))


def installed_methods() -> list[str]:
    return [*built_in_methods(), *_plugins()]


def _plugins() -> dict[str, str]:
    """Return each plugin's import path. This is slow, as it reads every package's metadata."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def own_title(kind: type[Method]) -> str:
    """Return the title that a class sets itself, unless it was copied from a built-in method."""
    if not (title := vars(kind).get("title", "")):
        return ""
    # Importing every built-in method to ask for its title would take seconds.
    sources = (path.read_text("utf-8") for path in BUILT_IN_FOLDER.glob("*.py"))
    return "" if any(f'title = "{title}"' in source for source in sources) else str(title)


def short_name(name: str) -> str:
    """Return the name in results of a method given as `my_idea.py` or `package.my_idea:Class`."""
    if ".py:" in name:
        file, _, class_name = name.rpartition(":")
        return f"{short_name(file)}:{class_name}"
    if name.lower().endswith((".py", *SUFFIXES)) or _is_program(name):
        return Path(name.removesuffix(".gz")).stem.replace("_", "-")
    return name.split(":")[0].split(".")[-1].replace("_", "-") if ":" in name else name


def _is_program(name: str) -> bool:
    is_path = Path(name).name != name or Path(name).is_file()
    is_python = name.endswith(".py") or ".py:" in name
    return is_path and not is_python and name not in installed_methods()


def source_of(kind: type[Method]) -> Path | None:
    """Return the file that defines the method, or None if it comes from a notebook."""
    if issubclass(kind, Program | ScoreTable):
        return kind.path.resolve()
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None


def find_method(name: str) -> type[Method]:
    """Return the class of a built-in method, a plugin, any file or a `module:Class`."""
    if name in built_in_methods():
        target = f"misd.methods.{name.replace('-', '_')}"
    elif name.endswith(".py") and Path(name).resolve().parent == BUILT_IN_FOLDER.resolve():
        target = f"misd.methods.{Path(name).stem}"
    elif name.lower().endswith(SUFFIXES):
        return table_at(Path(name))
    elif _is_program(name):
        return program_at(Path(name))
    elif name.endswith(".py") or ":" in name:
        target = name
    elif name in (plugins := _plugins()):
        target = plugins[name]
    elif Path(file := f"{name.replace('-', '_')}.py").is_file():
        raise MisdError(f"no method {name!r} is installed; to use the file here, write {file}")
    else:
        raise unknown("method", name, installed_methods())
    names_a_class = ":" in target and not target.endswith(".py")
    location, _, class_name = target.rpartition(":") if names_a_class else (target, "", "")
    try:
        module = _import(location)
    except FAULTS as error:
        refusal = MisdError(f"cannot import the method {name}: {in_words(error)}{_hint(location)}")
        raise with_traceback(refusal, error, location) from error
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
            + (f"; name one, as {name}:{found[0].__name__}" if found else _hint(location))
        )
    return found[0]


def _hint(location: str) -> str:
    """Return advice for a Python file that seems meant to run as a program, or else nothing."""
    is_script = Path(location).is_file() and Path(location).read_bytes().startswith(b"#!")
    return "; to run it as a separate program, name the file without .py" if is_script else ""


def make_method(name: str, settings: Mapping[str, Any] | None = None) -> Method:
    return configured(find_method(name), settings or {}, name)


def configured(kind: type[Method], settings: Mapping[str, Any], name: str = "") -> Method:
    """Construct the method, after checking the settings against its constructor's signature."""
    name, accepted = name or kind.__name__, inspect.signature(kind).parameters
    settings = {**untuned_settings(kind), **settings}
    types = get_type_hints(kind.__init__, include_extras=True) if settings else {}
    checked = {}
    for key, value in settings.items():
        if key not in accepted:
            raise unknown(f"setting of {name}", key, accepted or ["(it has none)"])
        try:
            checked[key] = TypeAdapter(types.get(key, Any), config=_CHECKING).validate_python(value)
        except ValidationError as error:
            raise MisdError(f"{name}: {key} is {value!r}: {error.errors()[0]['msg']}") from error
    return kind(**checked)


def untuned_settings(kind: type[Method]) -> dict[str, Any]:
    """Return each tuned setting's default, or the middle of its grid if that lacks the default."""
    accepted, found = inspect.signature(kind).parameters, {}
    for key, values in kind.tuning_grid.items():
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise MisdError(f"tuning_grid must give {key} a list of values, not {values!r}")
        listed, default = list(values), accepted[key].default if key in accepted else None
        found[key] = default if default in listed else listed[(len(listed) - 1) // 2]
    return found


def _import(location: str) -> ModuleType:
    if not location.endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")  # This finds a package in the current folder, as `python -c` does.
        return importlib.import_module(location)
    if Path(location).is_file():
        make_importable(Path(location).absolute().parent.resolve())
    spec = importlib.util.spec_from_file_location(f"misd_file_{Path(location).stem}", location)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
