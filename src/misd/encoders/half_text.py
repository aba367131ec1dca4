"""A text tower whose products are in fp16, for the many steps of prompt tuning on a GPU.

Its norms and its running sum stay in fp32.
"""

from copy import copy, deepcopy

import torch
from torch import nn

from misd.encoders.bf16 import blocks_of
from misd.encoders.encoder import Encoder


def with_half_text(encoder: Encoder) -> Encoder:
    """A copy that shares the image tower. A text tower of unknown design stays in fp32."""
    shared = {id(part): part for part in (*encoder.image_tower.modules(), encoder.token_embedding)}
    twin = copy(encoder)
    twin.model = deepcopy(encoder.model, dict(shared))
    for block in blocks_of(twin.model):
        for part in block.children() if id(block) not in shared else ():
            if isinstance(part, nn.LayerNorm):
                part.register_forward_hook(lambda _norm, _inputs, normed: normed.half())
            else:
                part.half()
    for part in twin.model.modules():
        # open_clip would take the running sum's type from the weights.
        if id(part) not in shared and hasattr(part, "get_cast_dtype"):
            vars(part)["get_cast_dtype"] = lambda: torch.float32
    return twin
