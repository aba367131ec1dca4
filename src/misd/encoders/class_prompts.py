"""Whether a model really reads each class's prompt, and tells them apart."""

from collections.abc import Sequence

import numpy as np

from misd.arrays import Floats, unit
from misd.data.names import fill
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, warn

_SURELY_FITS = 60  # bytes; a shorter prompt is not worth loading the model for
_SAME = 1e-5  # batches differ in their rounding


def class_vectors(
    embedder: Embedder, words: Sequence[str], templates: Sequence[str], has_labels: bool = True
) -> Floats:
    """`Embedder.classes`, checked. Labelled images can still separate what the prompts do not."""
    text = embedder.classes(words, templates)
    prompts = [fill(template, name) for template in templates for name in words]
    if cut := [prompt for prompt in prompts if _is_cut_short(embedder, prompt)]:
        warn(
            f"{len(cut)} prompt(s), such as {cut[0][:40] + '...'!r}, are too long for "
            f"{embedder.backbone}, which drops their ends; shorten --prompt or the class's words"
        )
    if pair := _same_pair(text):
        message = (
            f"{embedder.backbone} reads the prompts of {words[pair[0]]!r} and {words[pair[1]]!r} "
            "as one and the same; give them plain English words with --classes LABEL=WORDS"
        )
        if not has_labels:
            raise MisdError(message)
        warn(message)
    return text


def _is_cut_short(embedder: Embedder, prompt: str) -> bool:
    if len(prompt.encode()) <= _SURELY_FITS:
        return False
    # With no room left, one more word changes nothing.
    tokens, with_more = embedder.encoder.tokenize([prompt, f"{prompt} a"])
    return bool((tokens == with_more).all())


def _same_pair(text: Floats) -> list[int]:
    """Equal vectors are neighbours along any direction, so sorting finds them."""
    directions = unit(text)
    order = np.argsort(directions @ np.random.default_rng(0).normal(size=text.shape[1]))
    gaps = np.linalg.norm(np.diff(directions[order], axis=0), axis=1)
    return sorted(order[gaps.argmin() :][:2].tolist()) if gaps.min() < _SAME else []
