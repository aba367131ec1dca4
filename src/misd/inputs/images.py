"""Decode an image, however it was saved, into the RGB pixels that a person would see."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from misd.errors import MisdError, one_line

MAX_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 1 << 30
BACKGROUND = "white"
# Pillow would hand EPS to Ghostscript, which runs it as a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\b"), 0)


@contextmanager
def _pillow_quiet() -> Iterator[None]:
    """Safe on several threads. `catch_warnings` is not, and would silence the others too."""
    filters = cast(list[object], warnings.filters)
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_IGNORE_PILLOW)


def decode(content: bytes, side: int | None = None) -> Image.Image:
    """Decode in full, so that a file cut short fails here and not later.

    Where a longer side of `side` pixels is enough, a JPEG comes smaller and several times faster.
    """
    if not content:
        raise MisdError("the file is empty")
    try:
        with _pillow_quiet():
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if side:
                scale = side / max(image.size)
                image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            image.load()
            return to_rgb(image)
    except Image.DecompressionBombError as error:
        raise MisdError(f"more than {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        raise MisdError(f"not an image in a known format ({', '.join(_FORMATS)})") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise MisdError(f"damaged image: {one_line(error)}") from error


def looks_like_image(path: Path) -> bool:
    """By its first bytes, for a file whose name does not say."""
    try:
        with _pillow_quiet(), Image.open(path, formats=_FORMATS):
            return True
    except Exception:  # Pillow raises many kinds on other files
        return False


def to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = values.max()
    if image.mode.startswith("I;16") or peak > 255:
        white = max(65535, peak)
    else:
        white = 1 if image.mode == "F" and peak <= 1 else 255
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
