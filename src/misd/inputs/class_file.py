"""A list of classes as people and public datasets write it: lines, a table, JSON or YAML."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from misd.errors import MisdError, one_line
from misd.inputs.names import to_words
from misd.inputs.spreadsheet import heading, is_workbook, read_sheets, read_text

Entries = list[str] | dict[str, str]
"""Names, or for each label its words."""
WORDNET_ID = r"n\d{8}"
_NAME = re.compile(r"(class|label|category)?names?|class(es)?|labels?|categor(y|ies)|words")
_NUMBER = re.compile(r"(class|label|category)?(id|index|idx|number)|no|")
_COMMENT = re.compile(r"^\s*#(?!\d).*|\s#\s.*")
_NUMBERED = re.compile(rf"(\d+|{WORDNET_ID})[.:)]?[\s,;]+(.+)")
_STRUCTURED = re.compile(r"""\s*(\[\s*["']|\[[^\]]*,|\{|- )""")


def read_class_file(path: Path) -> Entries:
    if is_workbook(path):
        rows = [row.cells for sheet in read_sheets(path)[:1] for row in sheet]
        return _of_lines(["\t".join(cells) for cells in rows], str(path))
    text = read_text(path)
    if path.suffix.lower() in (".json", ".yaml", ".yml") or _STRUCTURED.match(text):
        return _of_tree(text, str(path))
    lines = [line for line in text.splitlines() if line.strip()]
    return _of_lines(
        [rest for line in lines if (rest := _COMMENT.sub("", line))] or lines, str(path)
    )


def read_typed(text: str) -> Entries:
    return (
        _of_tree(text, "--classes") if _STRUCTURED.match(text) else _of_lines([text], "--classes")
    )


def _of_lines(lines: list[str], where: str) -> Entries:
    lines = [line for line in (line.rstrip(",;\t ") for line in lines) if line.strip('" ')]
    if len(lines) == 1:
        return _of_names(_cells(lines[0], _delimiter(lines[0])))
    header = [heading(cell) for cell in _cells(lines[0], _delimiter(lines[0]))] if lines else []
    if len(header) == 1 and _NAME.fullmatch(header[0]):
        lines = lines[1:]
    elif sum(bool(_NAME.fullmatch(h) or _NUMBER.fullmatch(h)) for h in header) > 1:
        return _of_table(header, [_cells(line, _delimiter(lines[0])) for line in lines[1:]], where)
    numbered = [m.groups() for line in lines if (m := _NUMBERED.fullmatch(line.strip()))]
    if len(numbered) == len(lines) and _are_numbered(numbered, lines):
        return _of_pairs([(key, _unquoted(name)) for key, name in numbered])
    return _of_names(lines)


def _are_numbered(pairs: Sequence[Sequence[str]], lines: list[str]) -> bool:
    """`0 cat` and `1 dog` are, and `1 euro` and `2 euro` are not."""
    keys, count = [key for key, _ in pairs], len(pairs)
    if all(re.match(rf"\s*({WORDNET_ID}|\d+[,;:\t])", line) for line in lines):
        return True
    in_a_row = keys in ([str(first + k) for k in range(count)] for first in (0, 1))
    return in_a_row and len({name.rstrip("s") for _, name in pairs}) > max(1, count // 2)


def _of_table(header: list[str], rows: list[list[str]], where: str) -> Entries:
    names = [at for at, name in enumerate(header) if _NAME.fullmatch(name)]
    keys = [at for at, name in enumerate(header) if _NUMBER.fullmatch(name)]
    if not names or any(len(row) <= max(names + keys) for row in rows):
        raise MisdError(f"{where}: a row lacks its class's name; give one name a line")
    # In `label,id` and `name,label` alike, the column of numbers is the key.
    texts = [at for at in names if not all(row[at].isdecimal() for row in rows)] or names
    key = next(at for at in names + keys if at != texts[-1])
    return _of_pairs([(row[key], row[texts[-1]]) for row in rows])


def _of_tree(text: str, where: str) -> Entries:
    try:  # it reads JSON and Python's lists too, and keeps `no` and `007` as text
        tree: Any = yaml.load(text.expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise MisdError(f"{where} is no JSON or YAML ({one_line(error)}); mend it") from error
    if isinstance(tree, dict):
        keys = (k for k in tree if _NAME.fullmatch(heading(k)) or k == "id2label")
        tree = next((tree[k] for k in keys if not isinstance(tree[k], str)), tree)
    entries = list(tree.values()) if isinstance(tree, dict) else tree
    if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
        return _of_pairs(list(tree.items())) if isinstance(tree, dict) else _of_names(entries)
    if isinstance(entries, list) and all(_is_pair(entry) for entry in entries):
        return _of_pairs(entries)  # as in imagenet_class_index.json
    raise MisdError(f"{where} must hold a list of names, or a mapping from label to words")


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, list) and [*map(type, entry)] == [str, str]


def _of_pairs(pairs: Sequence[Sequence[str]]) -> Entries:
    """Numbers only give the order, since the labels may be the numbers or the names."""
    for key, name in ((0, 1), (1, 0)):
        if all(pair[key].isdecimal() for pair in pairs):
            return [pair[name] for pair in sorted(pairs, key=lambda pair: int(pair[key]))]
    return {label: words.replace("_", " ") for label, words in pairs}


def _of_names(parts: list[str]) -> Entries:
    names = [name for part in parts if (name := _unquoted(part))]
    if not any("=" in name for name in names):
        return names
    pairs = (name.partition("=") for name in names)
    return {label.strip(): words.strip() or to_words(label) for label, _, words in pairs}


def _unquoted(text: str) -> str:
    return text.strip().strip('"').strip()


def _delimiter(line: str) -> str:
    return next((mark for mark in "\t,;" if mark in line), ",")


def _cells(line: str, delimiter: str) -> list[str]:
    # Quotes around a whole list are the shell's or a spreadsheet's, and join nothing.
    line = line.strip('"') if line.count('"') == 2 and line[0] == line[-1] == '"' else line
    row = next(
        csv.reader([" ".join(line.splitlines())], delimiter=delimiter, skipinitialspace=True)
    )
    return [cell.strip() for cell in row]
