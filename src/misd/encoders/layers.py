"""Swap a frozen model's linear layers for faster ones."""

from collections.abc import Callable

from torch import nn


def replace_linears(model: nn.Module, make: Callable[[nn.Linear, bool], nn.Module | None]) -> None:
    """`make` is told whether to take over a tanh GELU that follows. None keeps the layer."""
    for parent in list(model.modules()):
        gelu_follows = type(getattr(parent, "activation_fn", None)).__name__ == "GELUTanh"
        for name, layer in list(parent.named_children()):
            fuse = gelu_follows and name == "fc1"
            if type(layer) is nn.Linear and (faster := make(layer, fuse)) is not None:
                setattr(parent, name, faster)
                if fuse:
                    parent.activation_fn = nn.Identity()
