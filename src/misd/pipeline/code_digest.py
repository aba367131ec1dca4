"""A digest of all the code that a script can reach, so that no import is a forgotten dependency."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# Files that a module reads from beside itself.
DATA_FILES = {
    "backbones/int16.py": ["int16.c"],
    "data/catalog.py": ["catalog.yaml", "classes/*.json", "manifests/*.gz"],
    "experiments/published.py": ["published.csv"],
    "report/page.py": ["report.html.j2"],
    "tuning/tune.py": ["wordnet_nouns.txt.gz"],
}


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


@cache
def _imported_files(path: Path) -> list[Path]:
    """Modules of misd, and, for a method kept elsewhere, those of its own folder or package."""
    own_root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    found = []
    for level, name in _imports(_tree(path)):
        root = path.parents[level - 1] if level else own_root
        if not level and name.split(".")[0] == PACKAGE.name:
            root = PACKAGE.parent
        module = root.joinpath(*name.strip(".").split("."))
        found += [f for f in (module.with_suffix(".py"), module / "__init__.py") if f.is_file()]
    return found


def reachable(*scripts: Path) -> set[Path]:
    """The scripts, what they import, however deep, and the data files of those modules."""
    found: set[Path] = set()
    waiting = [script.resolve() for script in scripts]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imported_files(path)
    for module, patterns in DATA_FILES.items():
        if (owner := PACKAGE / module) in found:
            found |= {file for pattern in patterns for file in owner.parent.glob(pattern)}
    return found


@cache
def _file_digest(path: Path) -> str:
    content = ast.unparse(_tree(path)).encode() if path.suffix == ".py" else path.read_bytes()
    return hashlib.sha256(content).hexdigest()


def code_digest(*scripts: Path) -> str:
    digests = sorted(_file_digest(path) for path in reachable(*scripts))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]
