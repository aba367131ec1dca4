"""Decode plain JPEG files with nvJPEG, and resize them on the GPU."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
import torchvision
from torch import Tensor

from misd.encoders.resizing import Resizing
from misd.errors import MisdError, one_line, warn

_PIXELS_AT_ONCE = 1 << 27  # 400 MB of the GPU's memory


def groups(areas: Mapping[bytes, int]) -> Iterator[list[bytes]]:
    """The keys of images, as many at a time as fit in memory at their full size."""
    group, held = [], 0
    for key, area in areas.items():
        group.append(key)
        held += area
        if held >= _PIXELS_AT_ONCE:
            yield group
            group, held = [], 0
    if group:
        yield group


def decode_on_gpu(
    files: Sequence[bytes], resizings: Collection[Resizing], device: str
) -> dict[Resizing, Tensor] | None:
    """N × H × W × 3 bytes for each resizing, or None: one bad file fails them all."""
    try:
        images = _nvjpeg(files, device)
        return {each: torch.stack([*map(each.on_device, images)]) for each in resizings}
    except RuntimeError as error:  # also where memory runs out
        warn(f"the cores decode some files that the GPU could not: {one_line(error)}")
        return None


def _nvjpeg(files: Sequence[bytes], device: str) -> list[Tensor]:
    if not hasattr(torchvision.io, "decode_jpeg"):  # deprecated in 0.29
        raise MisdError("this torchvision decodes no JPEG files; unset MISD_GPU_DECODING")
    encoded = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]
    # nvJPEG writes on a stream of its own, into memory that queued work may still be reading.
    torch.get_device_module(device).synchronize()
    images = torchvision.io.decode_jpeg(encoded, torchvision.io.ImageReadMode.RGB, device)
    torch.get_device_module(device).synchronize()
    return list(images)
