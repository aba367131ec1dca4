"""bf16 and fp16 at the speed of fp32, for CPUs on which PyTorch's own are many times slower.

The instructions multiply 16-bit inputs exactly and add in fp32. So does an fp32 product of the same
inputs. Every other operation is PyTorch's own, in 16 bits.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.nn import functional


def _through_fp32(product):
    def emulated(x, weight, bias=None, *options):
        bias = None if bias is None else bias.float()
        return product(x.float(), weight.float(), bias, *options).to(x.dtype)

    return emulated


def _attention(plain):
    def emulated(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None):
        if query.dtype == torch.float32 or attn_mask is not None or is_causal:
            return plain(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)
        scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5)
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        mixed = weights.to(query.dtype).float() @ value.float()
        return (mixed / weights.sum(-1, keepdim=True)).to(query.dtype)

    return emulated


@contextmanager
def emulated_half_precision():
    with patch.multiple(
        functional,
        linear=_through_fp32(functional.linear),
        conv2d=_through_fp32(functional.conv2d),
        scaled_dot_product_attention=_attention(functional.scaled_dot_product_attention),
    ):
        yield
