"""The tensors and modules of a fitted method, for `state`. It is imported only if there are any."""

from collections.abc import Iterator
from sys import modules
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from misd.runtime import hardware

_ACTIVATIONS = ("relu", "gelu", "silu", "elu", "leaky_relu", "softplus", "mish", "tanh", "sigmoid")
CONSTANTS: dict[str, Any] = {
    **{str(kind): kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)},
    **{f"functional.{name}": getattr(nn.functional, name) for name in _ACTIVATIONS},
    **{f"torch.{name}": getattr(torch, name) for name in ("relu", "tanh", "sigmoid")},
}
"""All that a file may name, but for classes of modules."""
_HOOKS_AND_SUCH = vars(nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules"}


def describe(value: Any) -> tuple[list[Any], np.ndarray | None] | None:
    """A tensor or another of torch's own values, as plain facts and an array."""
    if type(value) in (torch.Tensor, nn.Parameter) and value.layout == torch.strided:
        plain = value.detach().cpu()
        array = (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()
        facts = [str(value.dtype), _place(value.device), value.requires_grad and value.is_leaf]
        return [type(value).__name__, *facts], array
    if isinstance(value, torch.device):
        return ["device", _place(value)], None
    if isinstance(value, torch.Size):
        return ["Size", *value], None
    if isinstance(value, torch.Generator) and value.device.type == "cpu":
        return ["Generator"], value.get_state().numpy()
    return next(((["constant", k], None) for k, known in CONSTANTS.items() if known is value), None)


def restore(facts: list[Any], array: np.ndarray | None) -> Any:
    kind, *rest = facts
    if kind == "constant":
        return CONSTANTS[rest[0]]
    if kind == "device":
        return _device(rest[0])
    if kind == "Size":
        return torch.Size(rest)
    if kind == "Generator":
        return torch.Generator().set_state(torch.tensor(array))
    dtype, place, learns = rest
    tensor = torch.tensor(array).to(_device(place), CONSTANTS[dtype])
    return nn.Parameter(tensor, learns) if kind == "Parameter" else tensor.requires_grad_(learns)


def may_store(kind: type, home: str) -> bool:
    """Torch's own layers, and the networks of the method's package or of what its file imports."""
    if not issubclass(kind, nn.Module):
        return False
    if kind.__module__.startswith("torch."):
        return kind.__module__.startswith("torch.nn.modules.")
    return _package(kind.__module__) in set(_packages_of(home))


def fields_of(module: nn.Module) -> dict[str, Any] | None:
    """None if it has hooks, which are code."""
    fields = module.__getstate__()
    if any(isinstance(fields.get(name), dict) and fields[name] for name in _HOOKS_AND_SUCH):
        return None
    return {name: value for name, value in fields.items() if name not in _HOOKS_AND_SUCH}


def fill(module: nn.Module, fields: dict[str, Any]) -> None:
    nn.Module.__init__(module)
    module.__setstate__({name: v for name, v in fields.items() if name not in _HOOKS_AND_SUCH})


def _place(device: torch.device) -> str:
    """What lay on the best device of one machine goes to the best of the next."""
    return "best" if device.type != "cpu" or hardware.best_device() == "cpu" else "cpu"


def _device(place: str) -> torch.device:
    return torch.device(hardware.best_device() if place == "best" else "cpu")


def _package(module: str) -> str:
    return module.partition(".")[0]


def _packages_of(home: str) -> Iterator[str]:
    yield _package(home)
    for value in vars(modules[home]).values() if home in modules else ():
        if isinstance(value, ModuleType):
            yield _package(value.__name__)
        elif isinstance(value, type) and issubclass(value, nn.Module):
            yield _package(value.__module__)
