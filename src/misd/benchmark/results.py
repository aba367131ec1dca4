"""A folder of results: all that the tables, figures and report are made from (docs/formats.md)."""

import json
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import IO, Any, Literal

import pandas as pd
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from misd.embeddings import Embeddings
from misd.errors import MisdError, one_line
from misd.method import Method
from misd.storage.files import write_json

FORMAT_VERSION = 2
_TEXT_COLUMNS = (
    "dataset",
    "backbone",
    "method",
    "rival",
    "subset",
    "class",
    "notes",
    "reason",
    "worst_dataset",
)


class MethodInfo(BaseModel):
    name: str
    title: str
    group: str
    sees: list[str]
    settings: dict[str, Any] = {}
    """Those that the grid gives in the place of the method's own."""

    @classmethod
    def of(
        cls, name: str, method: type[Method], group: str = "added", title: str | None = None
    ) -> "MethodInfo":
        # A copy or subclass of another method must not appear under that method's title.
        own = method.__module__ == f"misd.methods.{name.replace('-', '_')}" and group != "added"
        title = title or (vars(method).get("title") if own else None) or name
        return cls(name=name, title=title, group=group, sees=list(method.sees))

    @property
    def base(self) -> str:
        """Its name without any settings in brackets."""
        return self.name.partition("(")[0] if self.settings else self.name


class CellInfo(BaseModel):
    backbone: str
    dataset: str
    classes: int
    pool_images: int
    test_images: int
    provenance: dict[str, Any]
    confirmation: bool = False
    """On the leaderboard, whether it stands apart as a dataset that our designs never saw."""
    answers: Literal["text", "logits", "none"] = "text"
    """Where the answers that are audited come from."""

    @classmethod
    def of(cls, embeddings: Embeddings, name: str = "") -> "CellInfo":
        own_logits, has_text = embeddings.test_logits is not None, embeddings.classifier.has_text
        return cls(
            backbone=embeddings.backbone,
            dataset=name or embeddings.dataset,
            classes=embeddings.classifier.class_count,
            pool_images=len(embeddings.train_labels),
            test_images=len(embeddings.test_labels),
            provenance=embeddings.provenance,
            answers="logits" if own_logits else "text" if has_text else "none",
        )


class About(BaseModel):
    """The grid that was run, in order, and where its inputs came from."""

    format_version: int = FORMAT_VERSION
    name: str = Field(validation_alias=AliasChoices("name", "profile"))  # `profile` in version 1
    kind: Literal["benchmark", "paper", "leaderboard"] = "benchmark"
    """Which command wrote them. Each kind has its own report."""
    cells: list[CellInfo]
    methods: list[MethodInfo]
    shots: list[int]
    main_shots: int
    seeds: int
    resamples: int
    all_shots: int | None = None
    """The count among `shots` that stands for every labelled image."""
    prompt_tuning: dict[str, Any] = {}
    libraries: dict[str, str] = {}

    @property
    def lmn(self) -> str:
        """The form of the LMN that stands for the paper's method."""
        released = any(method.name == "lmn-as-released" for method in self.methods)
        return "lmn-as-released" if released else "lmn"

    def save(self, folder: Path) -> None:
        about = self.model_dump() | {"libraries": _installed_versions() | self.libraries}
        write_json(folder / "provenance.json", about)


@dataclass
class Results:
    folder: Path
    about: About
    backbone: str | None = None
    """With one, the tables hold its rows alone."""
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        path = folder / "provenance.json"
        if not path.is_file():
            raise MisdError(
                f"{folder} holds no results (no provenance.json); name a folder that "
                "misd benchmark wrote, or the pipeline's results/"
            )
        try:
            about = json.loads(path.read_text(encoding="utf-8-sig"))
            newer = about["format_version"] > FORMAT_VERSION
            if not newer:
                return cls(folder, About(**about))
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise MisdError(f"{path} is damaged: {one_line(error)}") from error
        raise MisdError(f"{folder} was written by a newer misd; upgrade misd to read it")

    def __getitem__(self, name: str) -> pd.DataFrame:
        """One of the CSV files; empty if that experiment is not part of these results."""
        if name not in self._tables:
            # Version 1 kept the rows that a run quoted from another one apart.
            paths = (self.folder / f"{name}.csv", self.folder / "quoted" / f"{name}.csv")
            parts = [read_table(path) for path in paths if path.exists()]
            table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
            if self.backbone and "backbone" in table:
                table = table[table["backbone"] == self.backbone]
            self._tables[name] = table
        return self._tables[name]

    def on_first_backbone(self) -> "Results":
        backbone = self.about.cells[0].backbone
        cells = [cell for cell in self.about.cells if cell.backbone == backbone]
        return Results(self.folder, self.about.model_copy(update={"cells": cells}), backbone)

    @property
    def cells(self) -> list[tuple[str, str]]:
        return [(cell.backbone, cell.dataset) for cell in self.about.cells]

    @property
    def protocol(self) -> str:
        """That of metrics.csv."""
        return str(next(iter(self["metrics"].get("protocol", [])), "standard"))

    def methods(self, *groups: str) -> list[str]:
        return [m.name for m in self.about.methods if not groups or m.group in groups]

    def title(self, method: str) -> str:
        return next((m.title for m in self.about.methods if m.name == method), method)


def read_table(path: Path | IO[bytes]) -> pd.DataFrame:
    text = dict.fromkeys(_TEXT_COLUMNS, str)
    try:
        table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    for column in set(_TEXT_COLUMNS) & set(table.columns):
        # Undo the apostrophe that `files.inert` puts before a formula.
        table[column] = table[column].fillna("").str.replace(r"^'(?=[=+\-@\t\r])", "", regex=True)
    return table


@cache
def _installed_versions() -> dict[str, str]:
    names = ("misd-bench", "numpy", "scipy", "torch", "transformers", "open_clip_torch")
    return {name: found.version for name in names for found in distributions(name=name)}
