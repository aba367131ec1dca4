"""Write the review page, with its pictures, script and style inside it."""

import base64
import hashlib
import io
import json
import math
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, NamedTuple

from misd.datasets.classes import match_key
from misd.datasets.images import Picture, decode, on_scale
from misd.datasets.scales import Scales
from misd.detector.threads import map_ahead
from misd.errors import MisdError
from misd.inputs.archives import on_disk
from misd.inputs.folders import read_image
from misd.runtime.messages import progress

# Each script uses only those before it.
_SCRIPTS = ("classes.js", "answers.js", "csv.js", "dom.js", "card.js", "overview.js", "main.js")
_LARGEST_SIDE, _SMALLEST_SIDE, _EXAMPLE_SIDE = 640, 224, 160
_PIXELS_PER_PAGE = 250 * _LARGEST_SIDE**2
_MAX_THREADS = 8


class Example(NamedTuple):
    """A labelled image that is shown beside a card."""

    path: str
    label: str


class Command(NamedTuple):
    """The words of `misd fit` before and after the saved table, and any of `misd predict`."""

    before: Sequence[str] = ("SOURCES",)
    after: Sequence[str] = ("--out", "DETECTOR")
    predict: Sequence[str] = ()


@dataclass(frozen=True)
class Card:
    path: str
    """What goes into the CSV. It may be a row of a file, such as `FILE.npz#12`, with no picture."""
    prediction: str | None = None
    """The suggested class, or None if nothing is suggested."""
    confidence: float | None = None
    candidates: Sequence[str] = ()
    """The classes to offer, most likely first."""
    reason: str = ""
    """Why it is on the page: a short phrase, which is also the filter's value."""
    audit: bool = False
    """Whether the image was drawn at random from the whole stream."""
    label: str | None = None
    """The label that a suspect has now. `prediction` is then the suggested one."""
    zero_shot: str | None = None
    error: str | None = None
    """Why it is unreadable. Such a card is shown, and cannot be labelled."""
    nearest: Sequence[Example] = ()
    read: Callable[[], Picture] | None = None
    """Returns the picture if `path` is no plain file. It is called once, on the writer's thread."""
    flagged: bool = False
    """Whether the batch is unfinished until a person has labelled it."""
    drawn_before: Sequence[tuple[str, str | None]] = ()
    """The path and label of each image that the audit drew just before this one, and does not ask
    about. The label is None if an earlier card asks for it.
    """


def write_page(
    file: IO[str],
    cards: Sequence[Card],
    classes: Sequence[str],
    title: str,
    summary: str,
    download: str = "corrections.csv",
    command: Command | None = None,
    words: Mapping[str, str] | None = None,
    scales: Scales | None = None,
    holds_all_flagged: bool = False,
) -> None:
    """Write the cards, in order, to a UTF-8 file.

    Saved CSVs are named `download` plus the time. `words` gives the words for each class, which
    are shown where its label is a code. `scales` are the detector's, for images of more than 8
    bits. With `holds_all_flagged`, the page says when the person has finished the batch.
    """
    from misd.storage.pages import page_template  # Jinja would slow a `predict` without a page.

    examples = list(dict.fromkeys(example.path for card in cards for example in card.nearest))
    places = {path: place for place, path in enumerate(examples)}
    coded = [
        [code, text] for code, text in (words or {}).items() if match_key(code) != match_key(text)
    ]
    data = _encodable(
        {
            "title": title,
            "summary": summary,
            "download": download,
            "command": [*map(shlex.join, command or Command())],
            "classes": list(classes),
            "words": coded,
            "classesDigest": hashlib.sha256(
                json.dumps([sorted(classes), coded]).encode()
            ).hexdigest(),
            "holdsAllFlagged": holds_all_flagged,
            "examples": examples,
            "cards": [_described(card, places) for card in cards],
        }
    )
    # The browser keeps the answers under this digest, so another page never shows them.
    digest = hashlib.sha256(json.dumps(data).encode())

    def pictures() -> Iterator[str]:
        threads = min(os.cpu_count() or 1, _MAX_THREADS)
        with progress(len(cards) + len(examples), "Writing the page", "images") as bar:
            for picture in map_ahead(
                partial(_thumbnail, scales or {}), _contents(cards, examples), threads
            ):
                digest.update(f"{picture}\n".encode())
                bar.update()
                yield picture

    style, scripts = _source("page.css"), [_source(name) for name in _SCRIPTS]
    file.writelines(
        page_template("detector/review/page.html.j2").generate(
            data=data,
            pictures=pictures(),
            digest=digest.hexdigest,
            style=style,
            scripts=scripts,
            allow=_policy_hash,
        )
    )


def _described(card: Card, example_places: dict[str, int]) -> dict[str, object]:
    confidence = math.nan if card.confidence is None else float(card.confidence)
    return {
        "path": card.path,
        "prediction": card.prediction,
        "confidence": round(confidence, 6) if math.isfinite(confidence) else None,
        "candidates": list(card.candidates),
        "reason": card.reason,
        "audit": bool(card.audit),
        "flagged": bool(card.flagged),
        "drawnBefore": [list(drawn) for drawn in card.drawn_before],
        "label": card.label,
        "zeroShot": card.zero_shot,
        "error": card.error,
        "nearest": [{"example": example_places[p], "label": label} for p, label in card.nearest],
    }


def _encodable(value: Any) -> Any:
    """Escape the bytes of a name that are not UTF-8, as every table that misd writes does."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    return [_encodable(item) for item in value] if isinstance(value, list) else value


def _source(name: str) -> str:
    return files("misd.detector.review").joinpath(name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    """Return the name by which a Content Security Policy allows this inline script or style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _contents(cards: Sequence[Card], examples: list[str]) -> Iterator[tuple[Picture | None, int]]:
    """Yield each picture and its side on the page. More cards get smaller pictures."""
    side = math.isqrt(_PIXELS_PER_PAGE // max(len(cards), 1))
    side = max(_SMALLEST_SIDE, min(side, _LARGEST_SIDE))
    for card in cards:
        if card.error is not None:
            yield None, side
        else:
            yield card.read() if card.read else read_image(on_disk(Path(card.path))), side
    for path in examples:
        yield read_image(on_disk(Path(path))), _EXAMPLE_SIDE


def _thumbnail(scales: Scales, picture_and_side: tuple[Picture | None, int]) -> str:
    """Return the file's checksum and a JPEG in base64, or "" if there is no picture."""
    picture, side = picture_and_side
    content = None if picture is None else on_scale(picture, scales)
    if not isinstance(content, bytes):
        return ""
    try:
        image = decode(content, side)
    except MisdError:
        return ""
    image.thumbnail((side, side))
    image.info.clear()  # A comment in the original would be copied, and mailed with the page.
    jpeg = io.BytesIO()
    if max(image.size) < _EXAMPLE_SIDE:  # The page enlarges it, and any artefacts with it.
        image.save(jpeg, "JPEG", quality=95, subsampling=0, optimize=True)
    else:
        image.save(jpeg, "JPEG", quality=75, optimize=True)
    return (
        f"{hashlib.sha256(content).hexdigest()[:12]} {base64.b64encode(jpeg.getvalue()).decode()}"
    )
