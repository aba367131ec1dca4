"""What every encoder offers, whichever library holds its weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from misd.encoders import bf16, int16
from misd.encoders.inner import InnerBlocks
from misd.encoders.preprocessing import Preprocessing, Resizing
from misd.runtime.hardware import Precision


class Encoder(ABC):
    """A frozen model. Features come out raw, not at unit length, and in float32."""

    logit_scale: float
    logit_bias: float
    model: nn.Module
    image_tower: nn.Module
    reads_text = True
    device = "cpu"
    image_dtype = torch.float32
    inner: InnerBlocks | None = None
    """If set, each image's inner vector follows its final vector, end to end."""

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Tensor:
        """An RGB image as this model was trained to see it."""

    @abstractmethod
    def tokenize(self, texts: Sequence[str]) -> Tensor: ...

    @abstractmethod
    def _image_features(self, pixels: Tensor) -> Tensor: ...

    @abstractmethod
    def _text_features(self, tokens: Tensor) -> Tensor: ...

    @property
    @abstractmethod
    def token_embedding(self) -> nn.Embedding:
        """Where a text prompt's vectors enter."""

    @property
    @abstractmethod
    def patch_entry(self) -> nn.Module:
        """The first layer to see the patch tokens with their positions, and a visual prompt."""

    @property
    def has_large_patches(self) -> bool:
        """Then an image has few tokens, so it takes a larger batch to repay reading the weights."""
        layers = self.image_tower.modules()
        return any(isinstance(layer, nn.Conv2d) and layer.stride[0] >= 32 for layer in layers)

    def _stated_preprocessing(self) -> tuple[Resizing, Sequence[float], Sequence[float]] | None:
        """The resizing, mean and spread that the model's settings name, for values from 0 to 1."""
        return None

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """`preprocess` as plain data, or None if it does more than resize and normalise."""
        if (stated := self._stated_preprocessing()) is None:
            return None
        resizing, *statistics = stated
        with torch.inference_mode(False):  # it outlives the caller's mode
            mean, spread = (
                255 * torch.tensor(each, dtype=torch.float32, device=self.device)
                for each in statistics
            )
        preprocessing = Preprocessing(resizing, mean, spread)
        return preprocessing if preprocessing.matches(self.preprocess) else None

    def place(self, device: str, precision: Precision) -> None:
        """Text stays in float32: it is little work, and its error would touch every image."""
        self.device = device
        vars(self).pop("preprocessing", None)
        self.image_dtype = torch.float16 if precision == "fp16" else torch.float32
        self.model.eval().requires_grad_(False).to(device)
        self.image_tower.to(self.image_dtype)
        if precision == "bf16":
            self.image_dtype = bf16.convert(self.image_tower)
        elif precision == "int16":
            int16.convert(self.model)

    def encode_images(self, pixels: Tensor) -> Tensor:
        pixels = to_device(pixels, self.device)
        with torch.autocast(self.device, enabled=False):  # a caller's would change the precision
            final = self._image_features(pixels.to(self.image_dtype)).float()
        return torch.cat([final, self.inner.latest()], 1) if self.inner else final

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        with torch.autocast(self.device, enabled=False):
            return self._text_features(tokens.to(self.device)).float()


def pools_class_token(tower: Any) -> bool:
    """Whether it is open_clip's own vision transformer, and reads its class token alone."""
    is_open_clips = type(tower).__name__ == "VisionTransformer"
    return is_open_clips and tower.pool_type == "tok" and tower.attn_pool is None


def to_device(array: np.ndarray | Tensor, device: str) -> Tensor:
    """Through pinned memory, since another copy to CUDA waits for every kernel before it."""
    tensor = torch.as_tensor(array)
    if device == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
