"""Frozen linear layers in 16-bit integers: the opt-in fast path for x86 CPUs without bf16.

Each input row and each weight row is scaled to a length just under 2^15.5 and rounded. By the
Cauchy-Schwarz inequality their dot product then fits a 32-bit integer, so the sum is exact and
nothing needs calibrating. The rounding is several times finer than bf16's.
"""

import ctypes
import os
import subprocess
import tempfile
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from misd.errors import MisdError, one_line

_FLAGS = ["-O3", "-mavx2", "-mfma", "-fopenmp", "-fno-math-errno", "-shared", "-fPIC"]


@cache
def kernel() -> ctypes.CDLL:
    """Compile and load int16.c, which takes under a second."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        raise MisdError("precision int16 needs an x86 CPU with AVX2; use precision auto")
    with tempfile.TemporaryDirectory() as folder:
        built = os.path.join(folder, "int16.so")
        source = str(Path(__file__).with_suffix(".c"))
        try:
            command = [os.environ.get("CC", "cc"), *_FLAGS, source, "-o", built]
            subprocess.run(command, check=True, capture_output=True)
            library = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError) as error:
            raise MisdError(
                f"precision int16 needs a C compiler with OpenMP ({one_line(error)}); "
                "install gcc or use precision auto"
            ) from error
    pointer, long, flag = ctypes.c_void_p, ctypes.c_long, ctypes.c_int
    library.quantise.argtypes = [pointer] * 3 + [long] * 2 + [ctypes.c_float, flag]
    library.linear.argtypes = [pointer] * 6 + [long] * 3 + [flag] * 2
    return library


def _constant(name: str) -> int:
    return ctypes.c_int.in_dll(kernel(), name).value


def _quantise(matrix: Tensor) -> tuple[Tensor, Tensor]:
    matrix = matrix.detach().float().contiguous()
    rows, depth = matrix.shape
    integers = torch.empty(rows + -rows % _constant("tile_rows"), depth, dtype=torch.int16)
    steps = torch.empty(rows)
    length = 46300 - depth**0.5 / 2  # rounding can lengthen a row by half of sqrt(depth)
    pointers = (tensor.data_ptr() for tensor in (matrix, integers, steps))
    kernel().quantise(*pointers, rows, depth, length, torch.get_num_threads())
    return integers, steps


class _PackedMatrix:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.columns, self.depth = weight.shape
        integers, self.steps = _quantise(weight)
        panels = integers[: self.columns].view(-1, _constant("panel_columns"), self.depth // 2, 2)
        self.panels = panels.transpose(1, 2).contiguous()
        self.bias = torch.zeros(self.columns) if bias is None else bias.detach().float()

    def apply(self, x: Tensor, gelu: bool = False) -> Tensor:
        integers, steps = _quantise(x.reshape(-1, self.depth))
        out = torch.empty(*x.shape[:-1], self.columns)
        tensors = (integers, steps, self.panels, self.steps, self.bias, out)
        sizes = (len(steps), self.depth, self.columns)
        kernel().linear(*(t.data_ptr() for t in tensors), *sizes, gelu, torch.get_num_threads())
        return out


class Int16Linear(nn.Module):
    """Stands in for a frozen nn.Linear, and optionally for the tanh GELU after it."""

    def __init__(self, layer: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self.gelu = layer.weight, layer.bias, gelu

    @cached_property
    def packed(self) -> _PackedMatrix:
        return _PackedMatrix(self.weight, self.bias)

    @cached_property
    def transposed(self) -> _PackedMatrix:
        return _PackedMatrix(self.weight.T, None)

    def forward(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return self.packed.apply(x, self.gelu)
        y: Tensor = _InputGradient.apply(x, self)
        return nn.functional.gelu(y, approximate="tanh") if self.gelu else y


class _InputGradient(torch.autograd.Function):
    """Lets prompt tuning send gradients back through the frozen layer."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Int16Linear) -> Tensor:
        ctx.layer = layer
        return layer.packed.apply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed.apply(gradient), None


def convert(model: nn.Module) -> None:
    """Replace, in place, every linear layer whose shape the kernel takes."""
    panel = _constant("panel_columns")
    for parent in list(model.modules()):
        gelu_follows = type(getattr(parent, "activation_fn", None)).__name__ == "GELUTanh"
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear and not (layer.in_features | layer.out_features) % panel:
                takes_gelu = gelu_follows and name == "fc1"
                setattr(parent, name, Int16Linear(layer, takes_gelu))
                if takes_gelu:
                    parent.activation_fn = nn.Identity()
