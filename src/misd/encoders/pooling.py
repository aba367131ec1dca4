"""SigLIP's attention pooling, without projecting every token."""

import torch
from torch import Tensor, nn


class SingleQueryAttention(nn.Module):
    """Equals the nn.MultiheadAttention that it wraps, given one query an image.

    The key projection moves onto the query, and the value projection after the weighted mean.
    """

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, query: Tensor, tokens: Tensor, _values: Tensor) -> tuple[Tensor, None]:
        heads = (3, self.attention.num_heads, self.attention.head_dim)
        w_query, w_key, w_value = self.attention.in_proj_weight.view(*heads, -1)
        b_query, _, b_value = self.attention.in_proj_bias.view(heads)  # softmax cancels the key's
        q = (torch.einsum("bd,hed->bhe", query[:, 0], w_query) + b_query) * heads[2] ** -0.5
        weights = (torch.einsum("bhe,hed->bhd", q, w_key) @ tokens.mT).softmax(-1)
        pooled = torch.einsum("bhd,hed->bhe", weights @ tokens, w_value) + b_value
        return self.attention.out_proj(pooled.flatten(1))[:, None], None
