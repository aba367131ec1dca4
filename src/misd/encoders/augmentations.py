"""Altered copies of an image, the same on every run."""

import zlib
from collections.abc import Iterator
from math import cos, radians, sin, sqrt

import numpy as np
from PIL import Image, ImageOps

_AREAS, _WIDEST = (0.08, 1), 4 / 3


def slightly_changed(image: Image.Image) -> Iterator[Image.Image]:
    """One of each kind in the ImageNet list of Bahat and Shakhnarovich (2020).

    Its shifts are in pixels of 224, and here in the same share of the image.
    """
    yield image.point(lambda value: round(255 * (value / 255) ** 0.8))
    yield _shifted(image, right=-3, down=0)
    yield _rotated(image, degrees=4)
    yield _zoomed(image, share=0.92)
    yield _shifted(ImageOps.mirror(image), right=0, down=10)


def random_crops(image: Image.Image, count: int) -> Iterator[Image.Image]:
    """As in training on ImageNet, and half of them mirrored. Fewer are the first of more."""
    width, height = image.size
    random = np.random.RandomState(zlib.crc32(image.tobytes()))
    for _ in range(count):
        area = random.uniform(*_AREAS) * width * height
        aspect = _WIDEST ** random.uniform(-1, 1)
        wide = min(max(round(sqrt(area * aspect)), 1), width)
        high = min(max(round(sqrt(area / aspect)), 1), height)
        left, top = random.randint(width - wide + 1), random.randint(height - high + 1)
        crop = image.crop((left, top, left + wide, top + high))
        # Square, so that an encoder that crops the centre sees all of it.
        crop = crop.resize((min(image.size),) * 2, Image.Resampling.BICUBIC)
        yield ImageOps.mirror(crop) if random.rand() < 0.5 else crop


def _shifted(image: Image.Image, right: int, down: int) -> Image.Image:
    matrix = (1, 0, -right * image.width / 224, 0, 1, -down * image.height / 224)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _rotated(image: Image.Image, degrees: float) -> Image.Image:
    """Zoomed until no corner is empty."""
    angle, aspect = radians(degrees), max(image.size) / min(image.size)
    turned = image.rotate(degrees, Image.Resampling.BICUBIC)
    return _zoomed(turned, 1 / (cos(angle) + aspect * sin(angle)))


def _zoomed(image: Image.Image, share: float) -> Image.Image:
    left, top = ((1 - share) / 2 * side for side in image.size)
    box = (left, top, image.width - left, image.height - top)
    return image.resize(image.size, Image.Resampling.BILINEAR, box)
