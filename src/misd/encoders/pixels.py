"""One chunk of pictures on its way to being resized bytes, for all the models that want it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from misd.data.pictures import Picture
from misd.encoders import gpu_jpeg
from misd.encoders.decoders import Decoders, Errors
from misd.encoders.decoding import plain_jpeg
from misd.encoders.resizing import Resizing


@dataclass
class Decoded:
    """A row and an error, or None, for each key."""

    keys: list[bytes]
    rows: dict[Resizing, Tensor]
    errors: Errors


class Pixels:
    """The cores start at once. With `on_gpu` they leave the plain JPEG files for `wait`."""

    def __init__(
        self,
        pictures: Mapping[bytes, Picture],
        resizings: Collection[Resizing],
        decoders: Decoders,
        device: str,
        on_gpu: bool,
    ) -> None:
        self._pictures, self._resizings = pictures, resizings
        self._decoders, self._device = decoders, device
        opened = ((key, plain_jpeg(picture)) for key, picture in pictures.items()) if on_gpu else ()
        self._areas = {key: image.width * image.height for key, image in opened if image}
        self._others = self._on_cores([key for key in pictures if key not in self._areas])

    def wait(self) -> Iterator[Decoded]:
        for keys in gpu_jpeg.groups(self._areas):
            files = [cast(bytes, self._pictures[key]) for key in keys]
            rows = gpu_jpeg.decode_on_gpu(files, self._resizings, self._device)
            yield Decoded(keys, rows, [None] * len(keys)) if rows else self._on_cores(keys)()
        yield self._others()

    def _on_cores(self, keys: list[bytes]) -> Callable[[], Decoded]:
        pinned = self._device == "cuda" and bool(keys)  # so that the copy keeps no one waiting
        rows = {
            each: torch.empty(
                (len(keys), each.height, each.width, 3),
                dtype=torch.uint8,
                device="cpu",
                pin_memory=pinned,
            )
            for each in self._resizings
        }
        arrays = {resizing: out.numpy() for resizing, out in rows.items()}
        errors = self._decoders.start(arrays, [self._pictures[key] for key in keys])
        return lambda: Decoded(keys, rows, errors())
