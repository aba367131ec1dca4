"""bf16 for the products inside an image tower's blocks, and fp32 for all that runs between them.

A whole tower in bf16 rounds the pixels, and then the running sum of the blocks at every step. That
multiplies the error, and takes the odd photograph below cosine 0.999 to its fp32 vector.
"""

import torch
from torch import nn

# In each of these, both branches start at a norm and end in an addition.
_BLOCKS = (
    "modeling_siglip.SiglipEncoderLayer",
    "modeling_clip.CLIPEncoderLayer",
    "modeling_dinov2.Dinov2Layer",
    "open_clip.transformer.ResidualAttentionBlock",
    "timm.models.vision_transformer.Block",
)


def convert(tower: nn.Module) -> torch.dtype:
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
    return torch.float32


def blocks_of(tower: nn.Module) -> list[nn.Module]:
    return [
        module
        for module in tower.modules()
        if f"{type(module).__module__}.{type(module).__name__}".endswith(_BLOCKS)
        and sum(isinstance(part, nn.LayerNorm) for part in module.children()) == 2
    ]
