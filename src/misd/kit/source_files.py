"""The Python files that a method's file imports, however deep: misd's, and its neighbours."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def reachable(*scripts: Path) -> set[Path]:
    found: set[Path] = set()
    waiting = [script.resolve() for script in scripts]
    own = frozenset[Path]().union(*map(_own_modules, waiting))
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            mine = frozenset() if path.is_relative_to(PACKAGE) else own
            waiting += (
                _imported_files(path, mine, path.read_bytes()) if path.suffix == ".py" else []
            )
    return found


def _own_modules(script: Path) -> frozenset[Path]:
    """What lies beside a method's file or its package. Among installed ones, that package alone."""
    if script.is_relative_to(PACKAGE) or script.suffix != ".py":
        return frozenset()
    root = next(folder for folder in script.parents if not (folder / "__init__.py").exists())
    if any(root.glob("*.dist-info")):
        return frozenset([root / script.relative_to(root).parts[0]])
    return frozenset([*script.parent.iterdir(), *root.iterdir()])


@lru_cache(maxsize=512)
def _imported_files(path: Path, own: frozenset[Path], source: bytes) -> list[Path]:
    found = []
    for level, name in _imports(ast.parse(source, path)):
        if level:
            roots = [path.parents[level - 1]]
        elif (top := name.split(".")[0]) == PACKAGE.name:
            roots = [PACKAGE.parent]
        else:
            roots = [module.parent for module in own if module.stem == top]
        for module in (root.joinpath(*name.strip(".").split(".")) for root in roots):
            found += [f for f in (module.with_suffix(".py"), module / "__init__.py") if f.is_file()]
    return found


def _imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    """Each import's number of leading dots, and its name."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.level, node.module or ""
        yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)
