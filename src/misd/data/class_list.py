"""Which classes there are, and the words that stand for each in the prompt."""

import os
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from misd.data.class_file import WORDNET_ID, read_class_file, read_typed
from misd.data.class_table import Numbered
from misd.data.names import match_key, plain_number, to_words
from misd.embeddings import MAX_CLASSES
from misd.errors import MisdError, warn

ClassNames = Sequence[str] | Mapping[str, str] | Mapping[int, str]
"""Names, or for each label the words to use for it."""
_CODE = re.compile(rf"{WORDNET_ID}|(c|class|label|category)? ?\d+(\.0)?|.*\\ ?udc[89a-f].*")
_ABSENT_NAMED = 5


def parse_class_names(text: str) -> ClassNames:
    """`cat,dog`, `AnnualCrop=crop land,...`, or a file that lists the classes."""
    if os.path.isfile(text):
        return read_class_file(Path(text))
    if text.lower().endswith((".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".xlsx", ".names")):
        raise MisdError(f"{text}: no such file")
    return read_typed(text)


def plain_class_names(given: Any) -> ClassNames | None:
    """From Python, they may also be an array, a column or a file's path."""
    if isinstance(given, os.PathLike):
        return read_class_file(Path(given))
    return given.tolist() if hasattr(given, "tolist") else given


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
        names = given if isinstance(given, Numbered) else [str(name) for name in given]
        words = _from_list(list(labels), names, label_of)
    if not 2 <= len(words) <= MAX_CLASSES:
        raise MisdError(
            f"found {len(words)} class(es), but it takes 2 to {MAX_CLASSES:,}; put each class's "
            "images in a folder of their own, or name the classes with --classes"
        )
    absent = sorted(set(words) - set(labels)) if labels else []
    for name in absent[:_ABSENT_NAMED]:
        hint = "".join(f" (did you mean {c!r}?)" for c in get_close_matches(name, labels, 1))
        warn(f"the class {name!r} has no images{hint}")
    if absent[_ABSENT_NAMED:]:
        warn(f"nor have {len(absent) - _ABSENT_NAMED:,} more classes")
    codes = [label for label, text in words.items() if _CODE.fullmatch(text)]
    if codes and sorted(words.values()) != list("0123456789"):
        warn(
            f"{len(codes):,} class name(s), such as {codes[0]!r}, may mean nothing in a prompt; "
            "give their words with --classes LABEL=WORDS, or in a file"
        )
    owners: dict[str, str] = {}
    for label, text in words.items():
        if (other := owners.setdefault(text.lower(), label)) != label:
            raise MisdError(
                f"the classes {other!r} and {label!r} both read {text!r} in the prompt; merge "
                "them, or tell them apart with --classes LABEL=WORDS"
            )
    return words


def _from_list(labels: list[str], names: list[str], label_of: dict[str, str]) -> dict[str, str]:
    exact = set(labels)  # C++ and C# have one key
    matched = [name if name in exact else label_of.get(match_key(name)) for name in names]
    if set(labels) <= set(matched):
        return {label or name: to_words(name) for label, name in zip(matched, names, strict=True)}
    ids = [str(number) for number in names.ids] if isinstance(names, Numbered) else []
    if len(ids) == len({*ids}) and {*label_of} <= {*ids} and len(label_of) == len(labels):
        return {label_of.get(k, k): to_words(name) for k, name in zip(ids, names, strict=True)}
    # Sorted as text, 10 would come before 2.
    labels.sort(key=lambda label: re.sub(r"\d+", lambda number: number[0].zfill(20), label))
    in_order = all(found in (None, label) for found, label in zip(matched, labels, strict=False))
    if len(names) != len(labels) or not in_order:
        missing = next(label for label in labels if label not in matched)
        raise MisdError(
            f"the class names leave out {missing!r}; give all {len(labels)} in the sorted order of "
            "the labels, or as LABEL=WORDS, or ignore the labels with --method label-free"
        )
    # People count a list from 1 where programs label from 0, and seldom the other way.
    counted = ([str(first + k) for k in range(len(labels))] for first in ((0,) if ids else (0, 1)))
    if [*map(plain_number, labels)] not in counted:
        warn(
            f"the class names go to the labels in sorted order, so {labels[0]!r} reads "
            f"{names[0]!r}; if these are no labels, use --method label-free"
        )
    return {label: to_words(name) for label, name in zip(labels, names, strict=True)}
