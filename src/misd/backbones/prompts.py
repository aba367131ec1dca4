"""Learnable prompts, put into a frozen encoder by hooks, so that its own forward pass runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from misd.backbones.encoder import Encoder
from misd.errors import MisdError

PROMPT_LENGTH = 16


class TextPrompt:
    """Shared vectors before the bare class name, as in CoOp (Zhou et al., 2022)."""

    def __init__(self, encoder: Encoder, random: torch.Generator) -> None:
        self.encoder = encoder
        initial = 0.02 * torch.randn(
            PROMPT_LENGTH, encoder.token_embedding.embedding_dim, generator=random
        )
        self.vectors = initial.to(encoder.device).requires_grad_()
        # Tokenisers differ in what they put first, so see where the placeholders land.
        one, other = encoder.tokenize([f"{word} " * PROMPT_LENGTH + "x" for word in ("the", "and")])
        self.positions = (one != other).nonzero()[:, 0].to(encoder.device)
        if len(self.positions) != PROMPT_LENGTH:
            raise MisdError("this model's tokeniser leaves no room for a text prompt")

    def __call__(self, names: Sequence[str]) -> Tensor:
        def insert(_layer: nn.Module, _tokens: Any, embedded: Tensor) -> Tensor:
            return embedded.index_copy(1, self.positions, self.vectors.expand(len(names), -1, -1))

        tokens = self.encoder.tokenize(["the " * PROMPT_LENGTH + name for name in names])
        with self.encoder.token_embedding.register_forward_hook(insert):
            return self.encoder.encode_tokens(tokens)


class VisualPrompt:
    """Vectors joined to the input layer's patch tokens, as in shallow VPT (Jia et al., 2022)."""

    def __init__(self, encoder: Encoder, random: torch.Generator) -> None:
        self.encoder = encoder
        patching = next(m for m in encoder.image_tower.modules() if isinstance(m, nn.Conv2d))
        width = patching.out_channels
        initial = torch.randn(PROMPT_LENGTH, width, generator=random) / width**0.5
        self.vectors = initial.to(encoder.device).requires_grad_()

    def __call__(self, pixels: Tensor) -> Tensor:
        def join(tokens: Tensor) -> Tensor:
            return torch.cat([tokens, self.vectors.to(tokens.dtype).expand(len(tokens), -1, -1)], 1)

        def extend(_layer: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
            if args:
                return (join(args[0]), *args[1:]), kwargs
            return args, kwargs | {"inputs_embeds": join(kwargs["inputs_embeds"])}

        with self.encoder.patch_entry.register_forward_pre_hook(extend, with_kwargs=True):
            return self.encoder.encode_images(pixels)
