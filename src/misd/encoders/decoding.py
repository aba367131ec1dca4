"""From pictures to rows of resized bytes: the work of one decoding thread or process."""

import io
from collections.abc import Mapping
from contextlib import suppress

from PIL import ExifTags, Image

from misd.data.images import _pillow_quiet, decode
from misd.data.pictures import Picture, in_rgb
from misd.encoders.resizing import Bytes, Resizing
from misd.errors import MisdError

Rows = Mapping[Resizing, Bytes]
"""For each resizing, N × H × W × 3 bytes to write to."""
_MOST_PIXELS = 1 << 25


def plain_jpeg(picture: Picture) -> Image.Image | None:
    """Opened but not decoded, if it is a whole JPEG file that needs no turning or converting."""
    if not (isinstance(picture, bytes) and picture[:2] + picture[-2:] == b"\xff\xd8\xff\xd9"):
        return None
    with suppress(Exception), _pillow_quiet():  # `decode` will say what is wrong with it
        image = Image.open(io.BytesIO(picture), formats=["JPEG"])
        if (
            image.mode in ("RGB", "L")
            and image.width * image.height <= _MOST_PIXELS
            and "icc_profile" not in image.info
            and image.info.get("adobe_transform", 1) == 1
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        ):
            return image
    return None


def decode_row(rows: Rows, row: int, picture: Picture) -> MisdError | None:
    """Once for all the resizings. The row of an unreadable picture stays as it was."""
    resize, image = Resizing.quickly, _decoded_if_plain(picture)
    if image is None:
        try:
            usual = decode(picture) if isinstance(picture, bytes) else in_rgb(picture)
        except MisdError as error:
            return error
        if not isinstance(usual, Image.Image):
            return MisdError(usual)
        resize, image = Resizing.exactly, usual
    for resizing, out in rows.items():
        resized = resize(resizing, image)
        for channel in range(3):  # NumPy is six times slower over three bytes at a time
            out[row, ..., channel] = resized[..., channel]
    return None


def _decoded_if_plain(picture: Picture) -> Image.Image | None:
    """The pixels that `decode` gives, without its two copies of them."""
    if image := plain_jpeg(picture):
        with suppress(Exception):  # `decode` will say what is wrong with it
            image.load()
            return image if image.mode == "RGB" else image.convert("RGB")
    return None
