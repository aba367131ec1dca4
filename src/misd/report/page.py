"""The report as one self-contained HTML page and as Markdown, with its terms defined."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from misd.report.sections import SectionSpec
from misd.report.table import Best, Table, markdown
from misd.storage.files import write_text
from misd.storage.pages import page_template

_TERMS = {
    "backbone": "the frozen model, such as CLIP ViT-B/32 (clip-b32)",
    "cell": "one backbone on one dataset",
    "seed": "one draw of the shots",
    "paired interval": "a 95% bootstrap interval over test images and seeds, with the same "
    "resamples for every method. Intervals in square brackets are of this kind, unless "
    "stated.",
    "across datasets": "Student's 95% interval with each dataset as one sample. Two versions of a "
    "dataset count as two, which makes it somewhat narrow.",
    "another draw": "other test images of the same dataset, since the paper's are not listed",
    "altered copy": "a changed or partial dataset, where the paper's could not be had",
    "held-out dataset": "a dataset that we did not use when designing our methods",
    "long tail": "the test images' class frequencies run from 20 to 1",
    "absent classes": "30% of the classes have no test images",
    "unknown classes": "a fifth of the test images' classes are unknown to the classifier",
    "foreign images": "a fifth of the test images come from other datasets",
    "wrong labels": "a tenth of the shots are labelled wrongly",
    "inner vector": "a second vector per image, from the encoder's inner blocks",
    "the stream": "unlabelled images of the same kind, which the method also sees",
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
    "FPR95-Success": "the share of wrong predictions accepted once 95% of the right ones are",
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

    @property
    def title(self) -> str:
        return f"Misclassification detection: {self.name}"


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


def file_of(item: Table | Picture) -> str:
    return f"tables/{item.name}.md" if isinstance(item, Table) else f"figures/{item.name}.png"


def write_report(top: Top, parts: list[Part], folder: Path) -> None:
    """The figures must already be in `folder`/figures."""
    parts = list(_with_terms(parts))
    write_text(folder / "report.md", _markdown(top, parts))
    page = page_template("report/report.html.j2").render(
        top=top,
        parts=parts,
        file_of=file_of,
        is_best=lambda cell: isinstance(cell, Best),
        content=lambda picture: base64.b64encode((folder / file_of(picture)).read_bytes()).decode(),
    )
    write_text(folder / "report.html", page + "\n")


def _with_terms(parts: list[Part]) -> Iterator[Part]:
    """Define each term in the first section that uses it."""
    known: dict[str, str] = {}
    for part in parts:
        words = [f"{item.title} {item.finding} {_body(item)}" for item in part.items]
        known |= (new := _new_terms(" ".join([part.intro, *words]), known))
        yield part._replace(terms=new)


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
        blocks += [*map(_item, part.items), terms]
        if links := [f"[{markdown(item.title)}]({file_of(item)})" for item in part.files]:
            blocks.append(f"See also: {'; '.join(links)}.")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _item(item: Table | Picture) -> str:
    if isinstance(item, Table):
        return item.markdown().strip()
    opening = f"**{markdown(item.title)}.** {markdown(item.finding)}".strip()
    return f"{opening}\n\n![{item.title}]({file_of(item)})\n\n{item.caption}".strip()


def _new_terms(text: str, known: Collection[str]) -> dict[str, str]:
    """The terms of a text that are not known yet, with their meanings."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if term not in known and re.search(rf"(?<!\w){term}s?(?!\w)", text, re.IGNORECASE)
    }
