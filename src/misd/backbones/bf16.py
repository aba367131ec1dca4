"""bf16 for the products inside an image tower's blocks, and fp32 for all that runs between them.

A whole tower in bf16 rounds the pixels, and then the running sum of the blocks at every step. That
multiplies the error, and takes the odd photograph below cosine 0.999 to its fp32 vector.
"""

from contextlib import suppress

import torch
from torch import Tensor, nn

from misd.backbones.layers import replace_linears

# In each of these, both branches start at a norm and end in an addition.
_BLOCKS = (
    "modeling_siglip.SiglipEncoderLayer",
    "modeling_clip.CLIPEncoderLayer",
    "modeling_dinov2.Dinov2Layer",
    "open_clip.transformer.ResidualAttentionBlock",
    "timm.models.vision_transformer.Block",
)
_USUAL_ROWS = 8 * 196


def convert(tower: nn.Module, device: str) -> torch.dtype:
    """In place. Gives the type for its pixels: a tower of another design goes to bf16 whole."""
    if not (blocks := blocks_of(tower)):
        tower.bfloat16()
        return torch.bfloat16
    for block in blocks:
        for part in block.children():
            if isinstance(part, nn.LayerNorm):
                part.register_forward_hook(lambda _norm, _inputs, normed: normed.bfloat16())
            else:
                part.bfloat16()
        if device == "cpu" and _can_prepack():
            prepack(block)
    return torch.float32


def blocks_of(tower: nn.Module) -> list[nn.Module]:
    return [
        module
        for module in tower.modules()
        if f"{type(module).__module__}.{type(module).__name__}".endswith(_BLOCKS)
        and sum(isinstance(part, nn.LayerNorm) for part in module.children()) == 2
    ]


def _can_prepack() -> bool:
    """Without AVX-512, oneDNN's GELU costs more than packing saves."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class PrepackedLinear(nn.Module):
    """A frozen nn.Linear, and optionally the tanh GELU after it, as one oneDNN call.

    The weights are laid out for the processor once, where PyTorch does it on every call. These are
    the calls that torch.compile emits for a frozen bf16 model, without the wait.
    """

    def __init__(self, layer: nn.Linear, gelu: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.gelu = layer.weight, layer.bias, gelu
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _USUAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:  # prompt tuning; the fused call has no gradient
            return self.plain(x)
        after, form = ("gelu", "tanh") if self.gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, after, [], form)

    def plain(self, x: Tensor) -> Tensor:
        y = nn.functional.linear(x, self.weight, self.bias)
        return nn.functional.gelu(y, approximate="tanh") if self.gelu else y


def prepack(block: nn.Module) -> None:
    """Replace, in place, each linear layer whose packed form gives the same answers."""
    replace_linears(block, _checked)


def _checked(layer: nn.Linear, gelu: bool) -> PrepackedLinear | None:
    """The calls are private to PyTorch, so another version may drop or change them."""
    x = torch.randn(2, 8, layer.in_features, generator=torch.Generator().manual_seed(0))
    x = x.to(layer.weight.dtype)
    with suppress(AttributeError, RuntimeError, TypeError):
        packed = PrepackedLinear(layer, gelu)
        expected = packed.plain(x).float()
        if (packed(x) - expected).norm() <= 0.02 * expected.norm():
            return packed
    return None
