"""A digest of all the code that a script can reach, so that no import is a forgotten dependency."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from misd._moved import MOVED
from misd.views import TEXT_ENCODER

PACKAGE = Path(__file__).resolve().parents[1]
# Files that a module reads from beside itself.
DATA_FILES = {
    "datasets/catalog.py": ["catalog.yaml", "classes/*.json"],
    "experiments/published.py": ["published.csv"],
    "report/page.py": ["report.html.j2"],
}
# Every fit can import it, and with it the models' code, but only a method that asks runs it.
_TEXT_TOWER = PACKAGE / "backbones/text_encoder.py"


def code_behind(sees: tuple[str, ...]) -> list[Path]:
    """What a method runs because it declares these inputs, beyond what it imports."""
    return [_TEXT_TOWER] if TEXT_ENCODER in sees else []


@cache
def _tree(path: Path) -> ast.Module:
    """Without docstrings, so that rewording one reruns nothing. The parser drops comments."""
    tree = ast.parse(path.read_bytes(), path)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                statement
                for statement in node.body
                if not (
                    isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
                )
            ]
    return tree


def _imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.level, node.module or ""
        yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _own_modules(script: Path) -> frozenset[Path]:
    """What lies beside a method's file or its package. Among installed ones, that package alone."""
    if script.is_relative_to(PACKAGE) or script.suffix != ".py":
        return frozenset()
    root = next(folder for folder in script.parents if not (folder / "__init__.py").exists())
    if any(root.glob("*.dist-info")):
        return frozenset([root / script.relative_to(root).parts[0]])
    return frozenset([*script.parent.iterdir(), *root.iterdir()])


@cache
def _imported_files(path: Path, own: frozenset[Path]) -> list[Path]:
    """Modules of misd, and, for a method kept elsewhere, those among its `own`."""
    found = []
    for level, name in _imports(_tree(path)):
        if level:
            roots = [path.parents[level - 1]]
        elif (top := name.split(".")[0]) == PACKAGE.name:
            roots, name = [PACKAGE.parent], MOVED.get(name, name)
        else:
            roots = [m.parent for m in own if m.stem == top]
        for module in (root.joinpath(*name.strip(".").split(".")) for root in roots):
            found += [f for f in (module.with_suffix(".py"), module / "__init__.py") if f.is_file()]
    return [file for file in found if file != _TEXT_TOWER]


def reachable(*scripts: Path) -> set[Path]:
    """The scripts, what they import, however deep, and the data files of those modules."""
    found: set[Path] = set()
    waiting = [script.resolve() for script in scripts]
    own = frozenset[Path]().union(*map(_own_modules, waiting))
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            mine = frozenset() if path.is_relative_to(PACKAGE) else own
            waiting += _imported_files(path, mine) if path.suffix == ".py" else []
    for module, patterns in DATA_FILES.items():
        if (owner := PACKAGE / module) in found:
            found |= {file for pattern in patterns for file in owner.parent.glob(pattern)}
    return found


def _outline(node: object) -> object:
    """The tree as plain lists, less the empty parts, in which versions of Python differ."""
    if isinstance(node, list):
        return [_outline(item) for item in node]
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_outline(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        parts = [(k, _outline(v)) for k, v in ast.iter_fields(node) if v is not None and v != []]
        return [type(node).__name__, parts]
    return node


@cache
def _file_digest(path: Path) -> str:
    content = ascii(_outline(_tree(path))).encode() if path.suffix == ".py" else path.read_bytes()
    return hashlib.sha256(content).hexdigest()


def forget_files() -> None:
    for remembered in (_tree, _imported_files, _file_digest):
        remembered.cache_clear()


def code_digest(*scripts: Path) -> str:
    digests = sorted(map(_file_digest, reachable(*scripts)))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]
