"""Time the way from JPEG files to arrays, beside open_clip and a `DataLoader`."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from misd.encoders.embedder import Embedder
from misd.runtime.parallel import worker_count
from studies.speed.gpu import made_up
from studies.speed.gpu.table import EMBEDDING, Row

_PEERS_BATCH = 128


def embedding_row(name: str, model: Embedder, files: list[Path]) -> Row:
    model.warm_up()
    alone = _model_alone(model)
    plain = len(files) / _open_clip_seconds(name, model.device, files)
    ours = len(files) / seconds(_embed, model, files)
    return Row(EMBEDDING, name, ours, plain, model_alone=alone)


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _embed(model: Embedder, files: list[Path]) -> None:
    model.images(map(Path.read_bytes, files), len(files), "photographs")
    assert model.images_encoded >= len(files)


@torch.inference_mode()
def _model_alone(model: Embedder, batches: int = 8) -> float:
    encoder = model.encoder
    one = encoder.preprocess(Image.new("RGB", (8, 8))).to(model.device, encoder.image_dtype)
    pixels = torch.randn_like(one.repeat(model.batch_size, 1, 1, 1))

    def run(count: int) -> None:
        torch.cat([encoder.encode_images(pixels) for _ in range(count)]).cpu()

    run(2)
    return batches * len(pixels) / seconds(run, batches)


def _transform(name: str) -> Callable[[Image.Image], Tensor]:
    size = open_clip.get_model_config(made_up.ARCHITECTURES[name])["vision_cfg"]["image_size"]
    mode = "squash" if name.startswith("siglip") else "shortest"
    return open_clip.image_transform(size, is_train=False, resize_mode=mode)


def _open_clip_seconds(name: str, device: str, files: list[Path]) -> float:
    model, transform = open_clip.create_model(made_up.ARCHITECTURES[name]), _transform(name)
    model.eval().to(device)

    @torch.inference_mode()
    @torch.autocast(device)
    def run(some: list[Path]) -> None:
        loader = DataLoader(
            _Files(some, transform),
            _PEERS_BATCH,
            num_workers=worker_count(),
            pin_memory=device == "cuda",
        )
        parts = [model.encode_image(batch.to(device, non_blocking=True)) for batch in loader]
        torch.cat(parts).float().cpu().numpy()

    run(files[:_PEERS_BATCH])
    return seconds(run, files)


class _Files(Dataset[Tensor]):
    def __init__(self, files: Sequence[Path], transform: Callable[[Image.Image], Tensor]) -> None:
        self.files, self.transform = files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.files[index]))
