"""Each patch's own embedding, in the space of the image's and the texts'.

The last layer that mixes tokens is handed them one at a time, so each attends to itself alone and
then goes the way of the pooled token. For CLIP these are the local features of LoCoOp and SCT.
SigLIP has no class token, and its attention pooling is that layer.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from misd.data.pictures import Picture
from misd.encoders.cache import VectorCache, cache_file
from misd.encoders.embedder import Embedder, Encoded
from misd.errors import NotApplicable

if TYPE_CHECKING:
    from torch import Tensor, nn

    from misd.encoders.encoder import Encoder


class PatchEmbedder(Embedder):
    """Its vectors are an image's patches, row by row and end to end. It loads its own model."""

    def __init__(self, like: Embedder) -> None:
        vars(self).update(like.__getstate__())
        if isinstance(like.cache, VectorCache):
            self.cache = VectorCache(cache_file(self.digest, f"{self.variant}_patches"))

    def _load(self) -> "Encoder":
        encoder = super()._load()
        layer, class_tokens = _last_mixing_layer(encoder.model)
        layer.register_forward_pre_hook(_one_token_at_a_time)
        pooled = encoder._image_features

        def patches(pixels: "Tensor") -> "Tensor":
            return pooled(pixels).unflatten(0, (len(pixels), -1))[:, class_tokens:].flatten(1)

        encoder._image_features = patches  # type: ignore[method-assign]
        return encoder

    def _encode_shards(self, pictures: dict[bytes, Picture]) -> Iterable[Encoded]:
        """Never on a cluster, whose workers would give pooled vectors."""
        return [self.encode(pictures)]


def _one_token_at_a_time(_layer: "nn.Module", inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs[0].flatten(0, 1)[:, None], *inputs[1:]


def _last_mixing_layer(model: Any) -> tuple["nn.Module", int]:
    """And how many class tokens come before the patches."""
    tower: Any = getattr(model, "vision_model", None) or getattr(model, "visual", None)
    design = type(tower).__name__
    if design.startswith("Siglip"):
        return tower.head, 0
    if design.startswith("CLIPVision"):
        return tower.encoder.layers[-1], 1
    if design == "VisionTransformer" and tower.pool_type == "tok" and tower.attn_pool is None:
        return tower.transformer.resblocks[-1], 1
    if design == "TimmModel" and getattr(tower.trunk, "global_pool", "") == "map":
        return tower.trunk.attn_pool, 0
    raise NotApplicable("only a ViT with a class token or attention pooling has patch embeddings")
