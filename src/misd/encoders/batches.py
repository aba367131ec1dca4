"""Pictures through an encoder, in batches that keep every core, or the GPU, at work."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from PIL import Image
from torch import Tensor

from misd.data.images import decode
from misd.data.pictures import Picture, in_rgb
from misd.encoders.cache import Vector
from misd.encoders.encoder import Encoder
from misd.encoders.threads import on_threads
from misd.errors import MisdError

Result = Vector | MisdError


def encode_pictures(
    encoder: Encoder, pictures: Sequence[Picture], batch_size: int, cores: int
) -> list[Result]:
    """One result a picture, in order."""
    if len(pictures) == 1 and (encoder.device != "cpu" or torch.get_num_threads() == cores):
        # A new thread would have to start PyTorch's own threads anew.
        return _forward(encoder, [_prepare(encoder, pictures[0])])
    encode = _on_cpu if encoder.device == "cpu" else _on_gpu
    return [result for batch in encode(encoder, pictures, batch_size, cores) for result in batch]


def _on_gpu(
    encoder: Encoder, pictures: Sequence[Picture], size: int, cores: int
) -> list[list[Result]]:
    """The cores decode the next batches while the GPU has this one."""
    with on_threads(partial(_prepare, encoder), pictures, cores) as prepared:
        return [_forward(encoder, islice(prepared, size)) for _ in range(0, len(pictures), size)]


def _on_cpu(
    encoder: Encoder, pictures: Sequence[Picture], size: int, cores: int
) -> Iterator[list[Result]]:
    """A core with a batch of its own waits neither for the others nor for their decoding.

    The batches that are left after the last full round share the cores evenly.
    """

    def whole(batch: Sequence[Picture]) -> list[Result]:
        return _forward(encoder, (_prepare(encoder, picture) for picture in batch))

    while pictures:
        full = max(1, len(pictures) // size)
        workers = max(n for n in range(1, min(full, cores) + 1) if cores % n == 0)
        end = full // workers * workers * size
        batches = (pictures[start : start + size] for start in range(0, end, size))
        with on_threads(whole, batches, workers, cores // workers) as results:
            done = list(results)
        yield from done
        pictures = pictures[end:]


def _prepare(encoder: Encoder, picture: Picture) -> Tensor | MisdError:
    try:
        image = decode(picture) if isinstance(picture, bytes) else in_rgb(picture)
    except MisdError as error:
        return error
    return encoder.preprocess(image) if isinstance(image, Image.Image) else MisdError(image)


def _forward(encoder: Encoder, batch: Iterable[Tensor | MisdError]) -> list[Result]:
    prepared = list(batch)
    pixels = [each for each in prepared if not isinstance(each, MisdError)]
    with torch.inference_mode():
        vectors = iter(encoder.encode_images(torch.stack(pixels)).cpu().numpy() if pixels else ())
    return [each if isinstance(each, MisdError) else next(vectors) for each in prepared]
