"""Which classes several sources name between them, and in which order."""

import unicodedata
from collections.abc import Collection, Mapping

from misd.data.class_list import ClassNames, words_by_class
from misd.data.names import NO_CLASS, match_key, plain_number, to_words
from misd.detector.sources import Source
from misd.errors import MisdError, warn


def respell(sources: list[Source], words: Mapping[str, str]) -> list[str]:
    """Give each class its first spelling, as `SeaLake` for `sea lake`. Returns the new classes."""
    spelling = {_spoken(text): label for label, text in words.items()}
    spelling |= {_spoken(label): label for label in words}
    added: list[str] = []
    for source in sources:
        known = {*words, *added}
        other = {c: spelling.get(_spoken(c), c) for c in source.classes if c not in known}
        for row in source.rows:
            row.label = other.get(row.label or "", row.label)
        new = [label for label in source.classes if label not in known]
        spelling |= {_spoken(label): label for label in new}
        added += new
    return added


def _spoken(label: str) -> str:
    return to_words(plain_number(unicodedata.normalize("NFKC", label))).rstrip(".")


def prompted_classes(
    sources: list[Source], names: ClassNames | None, label_free: bool
) -> tuple[dict[str, str], int]:
    """Each class's words, and how many of the last only later sources name."""
    named = {match_key(str(name)) for name in names or ()}
    # What a reviewer typed is never a folder's name, nor a stand-in for a class in the list.
    own = [source for source in sources if all(row.audit is None for row in source.rows)]
    for source in own[:1]:
        # Folders such as DCIM, or 2024 and 2025, may hold unlabelled images.
        found = source.classes
        if named and named.isdisjoint(map(match_key, found)) and (len(found) < 2 or label_free):
            source.unlabel()
    if not isinstance(names, Mapping) and any(_has_any(source, named) for source in sources):
        for source in own:
            if source.is_folder and source.classes and not _has_any(source, named):
                warn(f"no folder in {source.name} is among the classes, so it counts as unlabelled")
                source.unlabel()
    first = next((source.classes for source in own if source.classes), [])
    later = respell(sources, {label: label for label in first})
    if isinstance(names, Mapping | None):
        words = words_by_class(first + later, names)
        return words, len(later) * (list(words)[len(first) :] == later and bool(first))
    if first and named >= set(map(match_key, first)):
        first = first + [label for label in later if match_key(label) in named]
    words = words_by_class(first, names)
    added = respell(sources, words)
    return words | {label: to_words(label) for label in added}, len(added)


def _has_any(source: Source, keys: set[str]) -> bool:
    return not keys.isdisjoint(map(match_key, source.classes))


def columns(source: Source, names: ClassNames | None, count: int | None) -> dict[str, str]:
    """The same where there is no prompt: one class for each of `count` logits, or each label."""
    labels = source.classes
    if source.labels.keys() >= {*labels}:
        labels.sort(key=int)
    listed = [] if isinstance(names, Mapping | None) else [str(name) for name in names]
    if count is None:
        return _at_least_two(labels)
    numbers = [str(number) for number in range(count)]
    if len(listed) == count and {*labels} <= {*listed}:
        return _at_least_two(listed)
    if {*labels} <= {*numbers}:
        source.labels |= {text: int(text) for text in numbers if source.labels or not labels}
        return dict(zip(numbers, listed if len(listed) == count else numbers, strict=True))
    if len(labels) == count and not listed:
        return _at_least_two(labels)
    raise MisdError(
        f"the logits have {count} columns, which do not match the labels; number the labels from "
        f"0 to {count - 1}, or give class_names with one name a column"
    )


def _at_least_two(labels: Collection[str]) -> dict[str, str]:
    if len({*labels} - {NO_CLASS}) < 2:
        raise MisdError(f"the labels name {len(labels)} class(es), but it takes at least 2")
    return {label: label for label in labels}
