"""Which classes there are, and the words that stand for each in the prompt."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from misd.embeddings import MAX_CLASSES
from misd.errors import MisdError, warn
from misd.inputs.names import match_key, to_words
from misd.inputs.spreadsheet import read_text

ClassNames = Sequence[str] | Mapping[str, str] | Mapping[int, str]
"""Names, or for each label the words to use for it."""


def parse_class_names(text: str) -> ClassNames:
    """`cat,dog`, `AnnualCrop=crop land,...`, or a file with one such entry a line."""
    if len(text) < 250 and Path(text).is_file():
        lines = read_text(Path(text)).splitlines()
        parts = lines[0].split(",") if len(lines) == 1 else lines
    elif text.endswith((".txt", ".csv")):
        raise MisdError(f"{text}: no such file")
    else:
        parts = text.split(",")
    names = [name for part in parts if (name := part.strip().strip('"').strip())]
    if not any("=" in name for name in names):
        return names
    pairs = (name.partition("=") for name in names)
    return {label.strip(): words.strip() or to_words(label) for label, _, words in pairs}


def words_by_class(labels: Sequence[str], given: ClassNames | None) -> dict[str, str]:
    """`labels` have images. A given name that matches none of them is a class without shots."""
    words = {label: to_words(label) for label in labels}
    label_of = {match_key(label): label for label in labels}
    if isinstance(given, str):
        raise MisdError("class names must be a list, or a mapping from label to words")
    if isinstance(given, Mapping):
        for name, text in ((str(name), str(text)) for name, text in given.items()):
            words[name if name in words else label_of.get(match_key(name), name)] = text
    elif given is not None:
        words = _from_list(list(labels), [str(name) for name in given], label_of)
    if not 2 <= len(words) <= MAX_CLASSES:
        raise MisdError(
            f"found {len(words)} class(es), but it takes 2 to {MAX_CLASSES:,}; put each class's "
            "images in a folder of their own, or name the classes with --classes"
        )
    for name in sorted(set(words) - set(labels)) if labels else ():
        hint = "".join(f" (did you mean {c!r}?)" for c in get_close_matches(name, labels, 1))
        warn(f"the class {name!r} has no images{hint}")
    owners: dict[str, str] = {}
    for label, text in words.items():
        if (other := owners.setdefault(text.lower(), label)) != label:
            raise MisdError(
                f"the classes {other!r} and {label!r} both read {text!r} in the prompt; merge "
                "them, or tell them apart with --classes LABEL=WORDS"
            )
    return words


def _from_list(labels: list[str], names: list[str], label_of: dict[str, str]) -> dict[str, str]:
    matched = [label_of.get(match_key(name)) for name in names]
    if set(labels) <= set(matched):
        return {label or name: to_words(name) for label, name in zip(matched, names, strict=True)}
    # Sorted as text, 10 would come before 2.
    labels.sort(key=lambda label: re.sub(r"\d+", lambda number: number[0].zfill(20), label))
    in_order = all(found in (None, label) for found, label in zip(matched, labels, strict=False))
    if len(names) != len(labels) or not in_order:
        missing = next(label for label in labels if label not in matched)
        raise MisdError(
            f"the class names leave out {missing!r}; give all {len(labels)} in the sorted order of "
            "the labels, or as LABEL=WORDS, or ignore the labels with --method label-free"
        )
    if labels not in ([str(first + k) for k in range(len(labels))] for first in (0, 1)):
        warn(
            f"the class names go to the labels in sorted order, so {labels[0]!r} reads "
            f"{names[0]!r}; if these are no labels, use --method label-free"
        )
    return {label: to_words(name) for label, name in zip(labels, names, strict=True)}
