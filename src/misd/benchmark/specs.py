"""Which methods a benchmark runs: names, settings in brackets, sweeps, classes and objects."""

import ast
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from misd.errors import MisdError, without_folders
from misd.kit.registry import configured, find_method, short_name
from misd.kit.score_table import ScoreTable
from misd.kit.tracebacks import FAULTS
from misd.method import Method

MethodLike = str | type[Method] | Method
_WITH_SETTINGS = re.compile(r"(.+?)\((\s*\w+\s*=.*|[^()]*)\)", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class MethodSpec:
    """A method under the name that results give it."""

    name: str
    use: MethodLike
    settings: dict[str, Any] = field(default_factory=dict)
    debug: bool = False
    """A failure is raised where it happens, and not noted in the run."""
    files: Sequence[Path] = ()
    """The files and folders that it reads, beside the code that it imports."""

    @property
    def kind(self) -> type[Method]:
        if isinstance(self.use, str):
            return find_method(self.use)
        return self.use if isinstance(self.use, type) else type(self.use)

    @property
    def sees(self) -> tuple[str, ...]:
        """Return its inputs, which settings may change. The fit reports any faulty settings."""
        kind = self.kind
        try:
            return (
                self.use if isinstance(self.use, Method) else configured(kind, self.settings)
            ).sees
        except FAULTS:
            return kind.sees

    @property
    def fit_name(self) -> str:
        """Return a name that is equal for methods which train the same model."""
        roles = self.kind.shared_fit
        return f"{roles} {self.settings}" if roles and self.use in roles else self.name


def split_entries(text: str) -> list[str]:
    """Split a list of methods at the commas outside brackets."""
    entries, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and not depth:
            entries.append("")
        else:
            entries[-1] += letter
    if depth:
        raise MisdError(f"the brackets of {text!r} do not match; write, say, lmn(beta=0.3)")
    return [entry.strip() for entry in entries if entry.strip()]


def name_in_results(method: str) -> str:
    """Return the name of a method that was given as, say, `my_idea.py(weight=4)`."""
    found = _WITH_SETTINGS.fullmatch(method)
    return f"{short_name(found[1].strip())}({found[2]})" if found else short_name(method)


def specs_of(methods: Iterable[MethodLike] | Mapping[str, MethodLike]) -> list[MethodSpec]:
    """Import each method and check its settings. A mapping also gives their names."""
    if isinstance(methods, Mapping):
        specs = [_named(name, method) for name, method in methods.items()]
    else:
        given = split_entries(methods) if isinstance(methods, str) else methods
        found = [spec for method in given for spec in _specs(method)]
        specs = _with_distinct_names(
            [spec for at, spec in enumerate(found) if not _repeats(spec, found[:at])]
        )
    if not specs:
        raise MisdError("name at least one method, such as zero-shot")
    for spec in specs:
        kind = spec.kind
        if spec.settings or issubclass(kind, ScoreTable):
            configured(kind, spec.settings, spec.name)
    return specs


def _repeats(spec: MethodSpec, earlier: list[MethodSpec]) -> bool:
    return any(
        (spec.use is other.use or (isinstance(spec.use, str) and spec.use == other.use))
        and spec.name == other.name
        for other in earlier
    )


def _named(name: str, method: MethodLike) -> MethodSpec:
    first, *more = _specs(method)
    if more:
        raise MisdError(f"{name} names one method, but {method} is a sweep; give it in a list")
    return replace(first, name=name)


def _specs(method: MethodLike) -> Iterator[MethodSpec]:
    if isinstance(method, Method):
        yield MethodSpec(_class_name(type(method)) + _changed_settings(method), method)
    elif isinstance(method, type) and issubclass(method, Method):
        yield MethodSpec(_class_name(method), method)
    elif not isinstance(method, str):
        raise MisdError(f"{method!r} is not a method; give a name, or a subclass of misd.Method")
    elif found := _WITH_SETTINGS.fullmatch(method):
        yield from _sweep(found[1].strip(), found[2])
    else:
        yield MethodSpec(short_name(method), method)


def _sweep(use: str, text: str) -> Iterator[MethodSpec]:
    """Yield a method for each combination of the listed values, named as it was typed."""
    source = f"f({text})"
    try:
        call = ast.parse(source, mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
            raise ValueError
        axes = [k.value.elts if isinstance(k.value, ast.List) else [k.value] for k in call.keywords]
        keys = [str(keyword.arg) for keyword in call.keywords]
        if not all(axes) or len({*keys}) < len(keys):
            raise ValueError
        for nodes in product(*axes):
            typed = text
            for keyword, node in zip(call.keywords, nodes, strict=True):
                listed, one = (
                    ast.get_source_segment(source, each) for each in (keyword.value, node)
                )
                typed = typed.replace(str(listed), str(one), 1)
            settings = dict(zip(keys, map(_value, nodes), strict=True))
            yield MethodSpec(f"{short_name(use)}({typed})", use, settings)
    except (SyntaxError, ValueError) as error:
        raise MisdError(
            f"cannot read the settings of {use}({text}); give each once as NAME=VALUE, or as "
            "NAME=[VALUE,VALUE] for a sweep"
        ) from error


def _value(node: ast.expr) -> Any:
    """A bare word is text, since a shell would take the quotes."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.BinOp) and re.fullmatch(r"[a-z]\w*( - \w+)+", ast.unparse(node)):
        return ast.unparse(node).replace(" ", "")  # It has hyphens, as linear-probe does.
    return ast.literal_eval(node)


def _class_name(kind: type[Method]) -> str:
    if kind.__module__.startswith("misd.methods."):
        return kind.__module__.rpartition(".")[2].replace("_", "-")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", kind.__name__).lower()


def _changed_settings(method: Method) -> str:
    parameters = inspect.signature(type(method)).parameters.items()
    values = ((key, getattr(method, key, each.default), each.default) for key, each in parameters)
    changed = [
        f"{key}={value}"
        for key, value, default in values
        if isinstance(value, bool | int | float | str) and value != default
    ]
    return f"({','.join(changed)})" if changed else ""


def _with_distinct_names(specs: list[MethodSpec]) -> list[MethodSpec]:
    """Classes of one module are told apart by their names, and objects by their places."""
    names, apart = [without_folders(spec.name) for spec in specs], list[MethodSpec]()
    for at, spec in enumerate(specs):
        name = names[at]
        if names.count(name) > 1 and (name != spec.name or not isinstance(spec.use, str)):
            name += f" #{names[: at + 1].count(name)}"
        elif names.count(name) > 1 and not str(spec.use).endswith(".py") and ":" in str(spec.use):
            name = name.replace(own := name.partition("(")[0], f"{own}:{spec.kind.__name__}", 1)
        if name in [other.name for other in apart]:
            raise MisdError(f"two methods would both be called {name}; rename one's file")
        apart.append(replace(spec, name=name))
    return apart
