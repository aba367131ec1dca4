"""Many names behind one prompt, through a causal text tower, at the cost of the names alone.

In such a tower (CLIP's, never SigLIP's) a token sees only those before it. So all that follows the
pooled token can be cut, and the start token and the prompt come out the same whichever name
follows. One row therefore holds them once, then dozens of names, each at the positions that it
would have alone and masked from the others. The model's own layers do the work.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from math import ceil
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from misd.encoders.encoder import Encoder, to_device

_NAME_TOKENS_A_ROW = 256
"""Longer rows repeat the prompt less often, but attention costs the square of their length."""
_ALIGNMENT = 8
"""CUDA's attention copies a mask whose rows are not a multiple of this long."""


class Rows(NamedTuple):
    tokens: Tensor
    """Rows x length, as are the positions. Each prompt has as many rows, one after another."""
    positions: Tensor
    pooled: Tensor
    """For each prompt and name, where its last token lies among all the tokens."""


def pack(texts: Sequence[Sequence[Sequence[int]]], shared: int, device: str) -> Rows:
    """For each prompt, the tokens of as many texts, of which the first `shared` never differ."""
    most = max(sum(len(text) - shared for text in own) for own in texts)
    count = max(1, ceil(most / _NAME_TOKENS_A_ROW))
    rows = [(list(own[0][:shared]), list(range(shared))) for own in texts for _ in range(count)]
    ends = []
    for prompt, own in enumerate(texts):
        for index, text in enumerate(own):
            row = prompt * count + index % count
            tokens, positions = rows[row]
            tokens += text[shared:]
            positions += range(shared, len(text))
            ends.append((row, len(tokens) - 1))
    length = ceil(max(len(tokens) for tokens, _ in rows) / _ALIGNMENT) * _ALIGNMENT
    padded = np.zeros((2, len(rows), length), np.int64)
    for row, (tokens, positions) in enumerate(rows):
        padded[:, row, : len(tokens)] = tokens, positions
    pooled = np.array([row * length + column for row, column in ends])
    return Rows(*(to_device(array, device) for array in (*padded, pooled)))


class CausalTower(ABC):
    """The parts of a text tower, as each library names them."""

    layers: nn.Module
    position_table: Tensor
    end_token: int | None
    """The first of these is pooled. None means the token with the highest id."""

    @abstractmethod
    def _through_layers(self, embedded: Tensor, mask: Tensor) -> Tensor: ...

    @abstractmethod
    def _project(self, pooled: Tensor) -> Tensor: ...

    def cut(self, tokens: Tensor) -> list[int]:
        """One text, up to the token that is pooled."""
        marks = tokens if self.end_token is None else (tokens == self.end_token).int()
        return tokens[: int(marks.argmax()) + 1].tolist()

    def features(self, embedded: Tensor, rows: Rows, shared: int) -> Tensor:
        """`embedded` has a vector for each token of the rows. Gives one for each pooled token."""
        positions = rows.positions
        column = torch.arange(positions.shape[1], device=positions.device)
        back = column[:, None] - column
        of_own_name = back <= positions[..., None] - shared
        visible = (back >= 0) & ((column < shared) | of_own_name)
        products = next(weight for weight in self.layers.parameters() if weight.ndim == 2).dtype
        mask = torch.where(visible, 0.0, -torch.inf).to(products)[:, None]
        hidden = self._through_layers(embedded + self.position_table[positions], mask)
        return self._project(hidden.flatten(0, 1).index_select(0, rows.pooled))


class _OpenClipTower(CausalTower):
    def __init__(self, text: Any, end_token: int | None) -> None:
        self.text, self.end_token = text, end_token
        self.layers, self.position_table = text.transformer, text.positional_embedding

    def _through_layers(self, embedded: Tensor, mask: Tensor) -> Tensor:
        heads = self.text.transformer.resblocks[0].attn.num_heads
        for_each_head = mask.expand(-1, heads, -1, -1).flatten(0, 1)
        return cast(Tensor, self.layers(embedded, attn_mask=for_each_head))

    def _project(self, pooled: Tensor) -> Tensor:
        normed, projection = self.text.ln_final(pooled), self.text.text_projection
        if isinstance(projection, Tensor):
            return cast(Tensor, normed @ projection)
        return cast(Tensor, normed if projection is None else projection(normed))


class _TransformersTower(CausalTower):
    def __init__(self, model: Any) -> None:
        self.model, text = model, model.text_model
        self.layers, self.position_table = text.encoder, text.embeddings.position_embedding.weight
        # Early configurations give 2 by mistake, which transformers takes to mean the highest.
        self.end_token = None if text.eos_token_id == 2 else text.eos_token_id

    def _through_layers(self, embedded: Tensor, mask: Tensor) -> Tensor:
        output = self.layers(inputs_embeds=embedded, attention_mask=mask)
        return cast(Tensor, output.last_hidden_state)

    def _project(self, pooled: Tensor) -> Tensor:
        normed = self.model.text_model.final_layer_norm(pooled)
        return cast(Tensor, self.model.text_projection(normed))


@torch.no_grad()
def encode_packed(encoder: Encoder, tower: CausalTower, texts: Sequence[str]) -> Tensor:
    """The features of many short texts that begin alike, at a twentieth of the usual cost."""
    tokens = [tower.cut(each) for each in encoder.tokenize(texts)]
    columns = zip(*(each[:-1] for each in tokens), strict=False)  # each keeps its pooled token
    shared = len([*takewhile(lambda column: len(set(column)) == 1, columns)])
    rows = pack([tokens], shared, encoder.device)
    return tower.features(encoder.token_embedding(rows.tokens), rows, shared).float()


def causal_tower(encoder: Encoder) -> CausalTower | None:
    """None unless the tower is of a design known to be causal, and to pool where the text ends."""
    model: Any = encoder.model
    design = type(model).__name__
    if design == "CLIPModel":
        return _TransformersTower(model)
    if design == "CLIP":
        text, pooling, end = model, model.text_pool_type, getattr(model, "text_eos_id", None)
    elif design == "CustomTextCLIP" and type(model.text).__name__ == "TextTransformer":
        text, pooling, end = model.text, model.text.pool_type, getattr(model.text, "eos_id", None)
    else:
        return None
    has_class_token = getattr(text, "cls_emb", None) is not None
    if text.attn_mask is None or has_class_token or pooling not in ("argmax", "eos"):
        return None
    return _OpenClipTower(text, end if pooling == "eos" else None)
