"""List what the importable misd offers. At a release: python -m tests.released.listing > FILE"""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import typer

import misd

NEVER_OFFERED = ("misd.pipeline.", "misd.report.", "misd.cli.", "misd.code_digest", "misd.__main__")
NEVER_OFFERED += tuple(f"misd.backbones.{name}" for name in ("batches", "threads", "cache_name"))
NEVER_OFFERED += ("misd.backbones.bf16.Prepacked", "misd.backbones.bf16.prepack")
NEVER_OFFERED += ("misd.backbones.hardware.keep_freed_memory",)
OFFERED_ALL_THE_SAME = ("misd.report.build", "misd.cli.main")


def parameters(value):
    """As in `a, b=, *, c=`, where `=` marks one that may be left out."""
    shown = []
    for each in inspect.signature(value).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in shown:
            shown.append("*")
        optional = each.default is not each.empty or each.kind.name.startswith("VAR")
        shown.append(each.name + "=" * optional)
    return shown


def commands():
    from misd.cli.main import app

    found = typer.main.get_command(app).commands
    return {name: [flag for p in each.params for flag in p.opts] for name, each in found.items()}


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (name for target in targets for name in ast.walk(target))
            yield from ((name.id, node) for name in names if isinstance(name, ast.Name))


def _lines(owner, prefix, body):
    for name, node in dict(_defined(body)).items():
        if not name.startswith("_") and hasattr(owner, name):
            value, is_class = getattr(owner, name), isinstance(node, ast.ClassDef)
            called = callable(value) and (is_class or isinstance(node, ast.FunctionDef))
            called = called and not (is_class and issubclass(value, Exception | str))
            yield prefix + name + (f"({', '.join(parameters(value))})" if called else "")
            if is_class:
                yield from _lines(value, f"{prefix}{name}.", node.body)


if __name__ == "__main__":
    source = Path(misd.__file__).parents[1]
    print(*(f"misd:{name}" for name in misd.__all__), sep="\n")
    for file in sorted(source.glob("misd/**/[!_]*.py")):
        module = ".".join(file.relative_to(source).with_suffix("").parts)
        for line in _lines(import_module(module), f"{module}:", ast.parse(file.read_text()).body):
            dotted = line.replace(":", ".")
            if not dotted.startswith(NEVER_OFFERED) or dotted.startswith(OFFERED_ALL_THE_SAME):
                print(line)
    for name, flags in commands().items():
        print("$", name, *flags)
