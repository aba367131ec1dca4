"""The report as one self-contained HTML page and as Markdown, with its terms defined."""

import base64
import html
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from misd.report.sections import IN_SIGHT, OPEN, SectionSpec
from misd.report.table import Best, Table, markdown
from misd.storage.files import write_text
from misd.storage.pages import page_template

_TUCKED = ("On the confirmation sets", "The same tables, for datasets not used in our designs.")
_TERMS = {
    "backbone": "the frozen model, such as CLIP ViT-B/32 (clip-b32)",
    "cell": "one backbone on one dataset",
    "seed": "one draw of the shots",
    "paired interval": "a 95% bootstrap interval over test images and seeds, the same for every "
    "method; any interval in square brackets, unless it says otherwise",
    "across datasets": "Student's 95% interval with each dataset as one draw; backbones on one "
    "dataset count as one, but two named versions of a dataset as two, so it is somewhat narrow",
    "another draw": "other test images of the same dataset, since the paper's are not listed",
    "altered copy": "a changed or partial dataset, where the paper's could not be had",
    "confirmation set": "embeddings that no design of ours has seen",
    "zero-shot": "the model's own confidence, its top probability",
    "ViLU": "a larger network that predicts whether the model is right",
    "FPC": "the LMN's loss without Ψ: sharpen right predictions, flatten wrong ones",
    "Ψ": "the S-shaped curve of accuracy against confidence that the LMN aims at",
    "β": "the weight of right predictions in the LMN's loss",
    "λ": "how gentle the step of Ψ is",
    "τ": "the LMN's factor on an image's logits",
    "SCT": "a rival that tunes prompts to tell known images from foreign ones",
    "DOR": "prompt tuning that holds other nouns at their zero-shot embeddings",
    "DAC": "a correction of the confidence on classes that tuning has not seen",
    "FeatureClipping": "calibration by clipping the entries of an embedding",
    "temperature": "one factor on all logits",
    "unseen classes": "those that gave no shots",
    "prompt-tuned base": "the backbone with a learned text or visual prompt",
    "AUPR": "average precision at finding right (Success) or wrong (Error) predictions",
    "FPR90-Success": "the share of wrong predictions accepted once 90% of the right ones are",
    "FPR90-Error": "the share of right predictions rejected once 90% of the wrong ones are",
    "AURC": "the mean error rate among the accepted, over all thresholds",
    "AUGRC": "the same, with errors as a share of all images",
    "ECE": "the mean gap between confidence and accuracy, in bins of confidence",
    "NLL": "the mean negative log of the probability given to what happened",
    "Brier": "the mean squared gap between the confidence and being right",
    "share accepted": "the most images that a threshold, set in hindsight, accepts at 5% errors",
    "OOD-AUROC": "the chance that an image of a known class, answered rightly or not, outscores "
    "one of no known class",
    "OOD-FPR95": "the share of images of no known class accepted once 95% of the others are",
    "MCM": "the model's confidence from its cosines, without the logit scale",
    "linear probe": "logistic regression on the embeddings of the shots",
    "Second opinion": "our method, which asks a classifier made from the shots",
    "mean rank": "a method's place on each dataset, averaged",
    "Tip-Adapter": "the model's logits plus a cache of the shots",
    "ICPE": "the model's confidence averaged with that of a Gaussian for each class",
    "TrustVLM": "the model's confidence plus the nearness to the class's mean shot",
    "Label-free": "our method that sees unlabelled images alone",
    "recalibrated": "mapped to a probability by a rising curve, which keeps the ranking",
    "label smoothing": "training towards labels that give ε of their weight to all classes",
    "coverage": "the share of images that a threshold accepts",
}


class Picture(NamedTuple):
    name: str
    title: str
    finding: str
    caption: str


class Top(NamedTuple):
    """What stands before the sections."""

    name: str
    introduction: str
    findings: Sequence[str] = ()
    scope: Mapping[str, str] = {}
    summary: Table | Picture | None = None
    folds: bool = False
    """Most tables and figures then start folded, with their finding in sight."""

    @property
    def title(self) -> str:
        return f"Misclassification detection: {self.name}"

    def is_open(self, item: Table | Picture) -> bool:
        return not self.folds or Path(file_of(item)).name in OPEN


class Part(NamedTuple):
    section: SectionSpec
    items: list[Table | Picture]
    files: list[Table | Picture]
    """Those that the page only links to."""
    terms: Mapping[str, str] = {}

    @property
    def anchor(self) -> str:
        return self.section.title.lower().replace(" ", "-")

    @property
    def intro(self) -> str:
        return self.section.intro if self.items or not self.section.absent else self.section.absent

    @property
    def shown(self) -> list[Table | Picture]:
        return [item for item in self.items if item not in self.tucked_away]

    @property
    def tucked_away(self) -> list[Table | Picture]:
        return [t for t in self.items if "_confirmation" in t.name and t.name not in IN_SIGHT]


def file_of(item: Table | Picture) -> str:
    return f"tables/{item.name}.md" if isinstance(item, Table) else f"figures/{item.name}.png"


def write_report(top: Top, parts: list[Part], folder: Path) -> None:
    """The figures must already be in `folder`/figures."""
    parts = list(_with_terms(top, parts))
    write_text(folder / "report.md", _markdown(top, parts))
    page = page_template("report/report.html.j2").render(
        top=top,
        parts=parts,
        tucked=_TUCKED,
        file_of=file_of,
        is_best=lambda cell: isinstance(cell, Best),
        content=lambda picture: base64.b64encode((folder / file_of(picture)).read_bytes()).decode(),
    )
    write_text(folder / "report.html", page + "\n")


def _with_terms(top: Top, parts: list[Part]) -> Iterator[Part]:
    """Define each term where it is first in sight, and in the caption of any fold before that."""
    known: dict[str, str] = {}
    for part in parts:
        words = [f"{t.title} {t.finding} {_body(t) if top.is_open(t) else ''}" for t in part.shown]
        known |= (new := _new_terms(" ".join([part.intro, *words]), known))
        yield part._replace(items=[_with_own_terms(item, known) for item in part.items], terms=new)


def _with_own_terms(item: Table | Picture, known: Mapping[str, str]) -> Table | Picture:
    if isinstance(item, Picture):
        return item
    own = _new_terms(f"{item.title} {_body(item)}", known).items()
    return replace(item, caption=item.caption + "".join(f" {term}: {text}." for term, text in own))


def _body(item: Table | Picture) -> str:
    rows = [item.header, *item.rows] if isinstance(item, Table) else []
    cells = (f"{cell} {getattr(cell, 'detail', '')}" for row in rows for cell in row)
    return " ".join([item.caption, *cells])


def _markdown(top: Top, parts: list[Part]) -> str:
    blocks = [f"# {markdown(top.title)}", top.introduction]
    blocks.append("\n".join(f"- {markdown(text)}" for text in top.findings))
    blocks += [f"![AUROC by method]({file_of(top.summary)})"] if top.summary else []
    blocks += [f"**{name}:** {markdown(text)}" for name, text in top.scope.items()]
    blocks.append(" · ".join(f"[{part.section.title}](#{part.anchor})" for part in parts))
    for part in parts:
        blocks += [f"## {part.section.title}", markdown(part.intro)]
        terms = "\n".join(f"- *{term}*: {meaning}" for term, meaning in part.terms.items())
        items = [_item(top, item) for item in part.shown]
        blocks += [terms, *items] if top.folds else [*items, terms]
        if tucked := "\n\n".join(_item(top, item) for item in part.tucked_away):
            blocks.append(_fold(*_TUCKED, tucked + "\n"))
        if links := [f"[{markdown(item.title)}]({file_of(item)})" for item in part.files]:
            blocks.append(f"See also: {'; '.join(links)}.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _item(top: Top, item: Table | Picture) -> str:
    if isinstance(item, Table):
        body = item.markdown(titled=False)
    else:
        body = f"![{item.title}]({file_of(item)})\n\n{item.caption}\n"
    if top.is_open(item):
        return f"**{markdown(item.title)}.** {markdown(item.finding)}\n\n{body.strip()}"
    return _fold(item.title, item.finding, body)


def _fold(title: str, finding: str, body: str) -> str:
    title, finding = (html.escape(" ".join(text.split()), quote=False) for text in (title, finding))
    return f"<details><summary><b>{title}.</b> {finding}</summary>\n\n{body}\n</details>"


def _new_terms(text: str, known: Collection[str]) -> dict[str, str]:
    """The terms of a text that are not known yet, with their meanings."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if term not in known and re.search(rf"(?<!\w){term}s?(?!\w)", text, re.IGNORECASE)
    }
