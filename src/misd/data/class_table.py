"""Classes that come with ids: which columns of a table hold their names and their labels."""

import re
from collections.abc import Sequence

from misd.data.names import plain_number
from misd.data.spreadsheet import heading
from misd.errors import MisdError

Entries = list[str] | dict[str, str]
"""Names, or for each label its words."""
# Of several columns with names, one of an earlier kind has the words.
_NAME_KINDS = ("words|displayname", r"\w*(?<!file)names?", "class(es)?|labels?", "categor(y|ies)")
_NAME_HEADING = re.compile("|".join(_NAME_KINDS))
_ID_HEADING = re.compile(r"(class|label|category)?(id|index|idx|number)|no|")


class Numbered(list[str]):
    """Names in the order of their `ids`. The labels may be either."""

    def __init__(self, pairs: Sequence[tuple[int, str]]) -> None:
        super().__init__(name for _, name in sorted(pairs, key=lambda pair: pair[0]))
        self.ids = sorted(number for number, _ in pairs)


def is_heading(cell: str) -> bool:
    return bool(_NAME_HEADING.fullmatch(heading(cell)) or _ID_HEADING.fullmatch(heading(cell)))


def are_numbers(cells: Sequence[str]) -> bool:
    return all(plain_number(cell).isdecimal() for cell in cells)


def of_pairs(pairs: Sequence[Sequence[str]]) -> Entries:
    for key, name in ((0, 1), (1, 0)):
        if are_numbers([pair[key] for pair in pairs]):
            return Numbered([(int(plain_number(pair[key])), pair[name]) for pair in pairs])
    return {label: words.replace("_", " ") for label, words in pairs}


def of_table(rows: list[list[str]], where: str) -> Entries:
    """The rows have one length. The first may be a header."""
    columns = list(zip(*rows, strict=True))
    has_header = any(map(is_heading, rows[0])) or any(
        are_numbers(column[1:]) and not are_numbers(column[:1]) for column in columns
    )
    header = [heading(cell) if has_header else "" for cell in rows[0]]
    columns = [column[has_header:] for column in columns]
    if not has_header and len(columns) == 2:
        return of_pairs(rows)
    texts = [at for at, column in enumerate(columns) if not are_numbers(column)]
    kinds = (
        [at for at in texts or range(len(header)) if re.fullmatch(kind, header[at])]
        for kind in _NAME_KINDS
    )
    named = next(filter(None, kinds), texts if len(texts) == 1 else [])
    if not named:
        raise MisdError(
            f"{where} looks like a table, and no column says that it holds the classes; head that "
            "one `name`, or give one name a line"
        )
    names = columns[at := named[-1]]
    if not all(names):
        raise MisdError(f"{where}: a row lacks its class's name; give one name a line")
    # In `label,id` and `name,label` alike, the column of numbers is the key.
    keys = (
        column
        for other, column in enumerate(columns)
        if other != at and (other < at or other not in texts) and len({*column}) == len(column)
        if is_heading(header[other]) or (other == 0 and other not in texts)
    )
    key = next(keys, None)
    return of_pairs(list(zip(key, names, strict=True))) if key else list(names)
