"""Tune a prompt on shots, and embed again what it changes.

- `text-prompt`, `visual-prompt`: half of the shots tune; the other half become the new pool.
- `seen-text-prompt`: all shots of the seen classes tune, against the seen names alone.
- `dor`: the same, plus DOR's term (Wang et al., arXiv 2410.02681), which holds nearby nouns at
  their zero-shot embeddings: 8 * (1 - mean cosine), with as many nouns a step as images.
"""

import gzip
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil, cos, pi
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from misd.arrays import Flags, Floats, Ints, unit
from misd.backbones.embedder import Embedder
from misd.backbones.prompts import TextPrompt, VisualPrompt
from misd.benchmark.protocols import seen_classes
from misd.embeddings import Embeddings
from misd.inputs.image_set import ImageSet, Split
from misd.inputs.images import decode
from misd.inputs.names import PLAIN_TEMPLATE
from misd.runtime.progress import progress
from misd.tuning.budget import Budget

BATCH, LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, DOR_WEIGHT = 16, 0.1, 0.9, 0.1, 8


class Tuner:
    def __init__(
        self, embedder: Embedder, images: ImageSet, base: Embeddings, budget: Budget, seed: int
    ) -> None:
        self.embedder, self.images, self.base = embedder, images, base
        self.budget, self.seed = budget, seed

    def tune(self, kind: str, ranks: Ints, shots: int) -> Embeddings:
        labels, chosen = self.base.train_labels, ranks < shots
        if kind in ("seen-text-prompt", "dor"):
            seen = seen_classes(self.base)
            return self._text(kind, chosen & seen[labels], chosen & seen[labels], seen)
        counts = np.bincount(labels[chosen], minlength=self.base.classifier.class_count)
        first_half = chosen & (ranks < ((counts + 1) // 2)[labels])
        if kind == "text-prompt":
            every = np.ones(len(self.base.class_names), bool)
            return self._text(kind, first_half, chosen & ~first_half, every)
        return self._visual(kind, first_half, chosen & ~first_half)

    def _text(self, kind: str, tuning: Flags, pool: Flags, classes: Flags) -> Embeddings:
        base = self.base
        prompt = TextPrompt(self.embedder.encoder, torch.Generator().manual_seed(self.seed))
        words = self.images.prompt_names
        names = [name for name, kept in zip(words, classes, strict=True) if kept]
        features = self._tensor(base.train_features[tuning])
        labels = self._tensor((classes.cumsum() - 1)[base.train_labels[tuning]])
        nouns, anchors = self._nouns(classes) if kind == "dor" else ([], features[:0])
        random = np.random.default_rng(self.seed)

        def losses(batch: Tensor) -> Iterator[Tensor]:
            yield self._cross_entropy(features[batch], prompt(names), labels[batch])
            if nouns:
                drawn = random.permutation(len(nouns))[: len(batch)]
                tuned = prompt([nouns[index] for index in drawn])
                yield DOR_WEIGHT * (1 - functional.cosine_similarity(tuned, anchors[drawn]).mean())

        history = self._descend(kind, prompt.vectors, len(labels), losses)
        with torch.no_grad():
            starts = range(0, len(words), BATCH)
            text = torch.cat([prompt(words[start:][:BATCH]) for start in starts])
        return self._emit(
            history,
            train_features=base.train_features[pool],
            train_labels=base.train_labels[pool],
            text_features=text.cpu().numpy(),
            untuned_text_features=base.text_features,
        )

    def _visual(self, kind: str, tuning: Flags, pool: Flags) -> Embeddings:
        base, encoder = self.base, self.embedder.encoder
        prompt = VisualPrompt(encoder, torch.Generator().manual_seed(self.seed))
        shots = self.images.train.take(np.flatnonzero(tuning))
        pixels = torch.stack([encoder.preprocess(decode(image)) for image in shots])
        labels, text = self._tensor(shots.labels), self._tensor(base.classifier.text_features)
        size = self.embedder.batch_size

        def losses(batch: Tensor) -> Iterator[Tensor]:
            for part in batch.split(size):
                loss = self._cross_entropy(prompt(pixels[part]), text, labels[part])
                yield loss * len(part) / len(batch)

        def embed(split: Split) -> Floats:
            parts = []
            with (
                torch.no_grad(),
                progress(len(split), f"{kind} on {base.dataset}", "images") as bar,
            ):
                for rows in np.array_split(np.arange(len(split)), ceil(len(split) / size)):
                    files = split.read(rows.tolist())
                    parts.append(
                        prompt(torch.stack([encoder.preprocess(decode(f)) for f in files]))
                    )
                    bar.update(len(rows))
            return torch.cat(parts).cpu().numpy()

        history = self._descend(kind, prompt.vectors, len(labels), losses)
        order = np.random.RandomState(0).permutation(len(self.images.test))
        test = self.images.test.take(np.sort(order[: self.budget.visual_test_images]))
        train = self.images.train.take(np.flatnonzero(pool))
        whole = len(test) == len(self.images.test)
        return self._emit(
            history,
            train_features=embed(train),
            train_labels=train.labels,
            test_features=embed(test),
            test_labels=test.labels,
            dataset=base.dataset if whole else f"{base.dataset}-{len(test)}",
        )

    def _descend(
        self, kind: str, vectors: Tensor, count: int, losses: Callable[[Tensor], Iterator[Tensor]]
    ) -> list[float]:
        """SGD with a linear warm-up and a cosine decay. Returns each epoch's mean loss."""
        epochs, steps_an_epoch = (
            self.budget.epochs_for(self.base.dataset, kind),
            ceil(count / BATCH),
        )
        steps, warm_up = epochs * steps_an_epoch, self.budget.warm_up_epochs * steps_an_epoch
        optimiser = torch.optim.SGD([vectors], LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY)
        random, history = torch.Generator().manual_seed(self.seed), [0.0] * epochs
        with progress(steps, f"{kind} on {self.base.dataset}", "steps") as bar:
            for epoch in range(epochs):
                for index, batch in enumerate(torch.randperm(count, generator=random).split(BATCH)):
                    step = epoch * steps_an_epoch + index
                    decay = (1 + cos(pi * (step - warm_up) / max(steps - warm_up, 1))) / 2
                    factor = (step + 1) / warm_up if step < warm_up else decay
                    optimiser.param_groups[0]["lr"] = LEARNING_RATE * factor
                    optimiser.zero_grad()
                    for loss in losses(batch):
                        loss.backward()
                        history[epoch] += loss.item() / steps_an_epoch
                    optimiser.step()
                    bar.update()
        return history

    def _nouns(self, seen: Flags) -> tuple[list[str], Tensor]:
        """The nouns nearest the seen classes, and their zero-shot embeddings. No class is one."""
        listed = gzip.decompress(Path(__file__).with_name("wordnet_nouns.txt.gz").read_bytes())
        nouns = sorted(set(listed.decode().split()) - set(self.images.prompt_names))
        drawn = np.random.RandomState(0).permutation(len(nouns))[: self.budget.nouns_searched]
        vectors = self.embedder.classes([nouns[index] for index in drawn], [PLAIN_TEMPLATE])
        nearness = unit(vectors) @ self.base.classifier.unit_text[seen].mean(0)
        nearest = np.argsort(-nearness)[: self.budget.nouns_kept]
        return [nouns[index] for index in drawn[nearest]], self._tensor(vectors[nearest])

    def _cross_entropy(self, images: Tensor, text: Tensor, labels: Tensor) -> Tensor:
        cosines = functional.normalize(images) @ functional.normalize(text).T
        return functional.cross_entropy(self.base.classifier.logit_scale * cosines, labels)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.embedder.device)

    def _emit(self, history: list[float], **changes: object) -> Embeddings:
        stale = ("benchmark_text_features", "train_second_features", "test_second_features")
        provenance = self.base.provenance | {"tuning_loss": [round(loss, 4) for loss in history]}
        return replace(self.base, **dict.fromkeys(stale), **changes, provenance=provenance)  # type: ignore[arg-type]
