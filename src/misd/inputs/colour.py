"""From an image's own colour profile to sRGB, which the models were trained on."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_SHADES = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """As a viewer does, pass over a profile that is damaged or made for other channels."""
    transform = _transform(profile)
    if transform is None or (transform.input_mode == "CMYK") != (image.mode == "CMYK"):
        return image
    if transform.input_mode == "L" and image.mode not in ("L", "LA"):
        return image
    converted = transform.apply(image.convert(transform.input_mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(32)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, as for the many profiles of sRGB itself."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    probe = Image.fromarray(_SHADES).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
