"""The zero-shot logits and the shots' evidence, mixed into a better posterior over the classes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from misd.arrays import Floats, Ints, logsumexp, most_rows, pick, row_blocks
from misd.classifier import Images
from misd.learning.class_evidence import ClassModel, Evidence
from misd.method import Task

# Each term's weight before any shot is seen, which is all there is with one shot a class. Terms are
# in units of their spread over the classes, but the first weight is a share of the model's logits.
_PRIOR = {"zero-shot": 0.6, "text": 0.0, "gaussian": 0.8, "neighbours": 0.5}
# What a class without shots gets on top. The last three tell how unlike all shots the image is.
_PRIOR_WITHOUT_SHOTS = {
    "zero-shot": 0.0,
    "text": 0.0,
    "centred zero-shot": 0.0,
    "offset": 0.0,
    "best gaussian": 0.5,
    "best neighbours": 0.3,
    "strangeness": 0.0,
}
_ROWS_TO_FIT_ON, _HIDDEN_GROUPS, _FEW_CLASSES = 1500, 3, 20


@dataclass(frozen=True, eq=False)
class ScaledClassModel:
    """A class model, and the scales that make its opinions comparable with another's."""

    model: ClassModel
    spreads: Floats
    usual_strangeness: float
    strangeness_spread: float

    @classmethod
    def fit(cls, shots: Images, labels: Ints, rows: Ints) -> tuple["ScaledClassModel", Evidence]:
        """Also gives the evidence on the shots at `rows`, each left out in turn."""
        model = ClassModel.fit(shots.unit, labels, _text_of(shots))
        sample = shots[rows] if len(rows) else _few_enough(shots)
        evidence = model.left_out(sample.unit, rows) if len(rows) else model.evidence(sample.unit)
        spreads = np.sqrt([opinion.var(1).mean() for opinion in _opinions(model, sample, evidence)])
        spreads, strangeness = np.where(spreads > 1e-9, spreads, 1), evidence.strangeness
        return cls(
            model, spreads, float(strangeness.mean()), max(strangeness.std(), 0.01)
        ), evidence

    def terms(self, images: Images, evidence: Evidence) -> Iterator[Floats]:
        """One N x C matrix for each weight, in the order of the priors."""
        opinions = zip(_opinions(self.model, images, evidence), self.spreads, strict=True)
        zero_shot, text, centred, gaussian, neighbours = (o / spread for o, spread in opinions)
        from_text = [term - term.mean(1, keepdims=True) for term in (zero_shot, text, centred)]
        yield from from_text[:2]
        for term in (gaussian, neighbours):
            padded = np.zeros_like(zero_shot)
            padded[:, self.model.classes] = term
            yield padded
        without_shots = ~np.isin(np.arange(zero_shot.shape[1]), self.model.classes)
        if without_shots.any():
            strangeness = (evidence.strangeness - self.usual_strangeness) / self.strangeness_spread
            of_image = (np.ones(len(images)), gaussian.max(1), neighbours.max(1), strangeness)
            yield from (term * without_shots for term in from_text)
            yield from (term[:, None] * without_shots for term in of_image)


def _few_enough(shots: Images) -> Images:
    step = ceil(len(shots) / most_rows(shots.classifier.class_count))
    return shots[::step] if step > 1 else shots


def _opinions(model: ClassModel, images: Images, evidence: Evidence) -> list[Floats]:
    """Without text or logits, their opinions are all zero and count for nothing."""
    centred = logits = images.logits if images.has_logits else np.zeros_like(evidence.text)
    if (classifier := images.classifier).has_text and images.own_logits is None:
        centred = logits - classifier.logit_scale * classifier.unit_text @ model.centre
    return [logits, evidence.text, centred, evidence.gaussian, evidence.neighbours]


def _text_of(images: Images) -> Floats:
    classifier, width = images.classifier, images.features.shape[1]
    return (
        classifier.unit_text if classifier.has_text else np.zeros((classifier.class_count, width))
    )


@dataclass(frozen=True, eq=False)
class ShotMixture:
    scaled: ScaledClassModel
    weights: Floats

    @classmethod
    def fit(cls, task: Task) -> "ShotMixture":
        """The weights are fitted on left-out shots, or left-out classes if some have no shots."""
        # Sorting by content within a class makes the fit independent of the order of the shots.
        order = np.lexsort((*task.shots.features.T[:2], task.labels))
        shots, labels = task.shots[order], task.labels[order]
        random = np.random.default_rng(task.seed)
        rows = _rows_to_leave_out(labels, _rows_to_fit_on(shots), random)
        scaled, evidence = ScaledClassModel.fit(shots, labels, rows)
        classes = scaled.model.classes
        complete = len(classes) == task.classifier.class_count
        prior = np.array([*_PRIOR.values(), *(() if complete else _PRIOR_WITHOUT_SHOTS.values())])
        prior[0] *= scaled.spreads[0]
        tried: Iterable[tuple[Floats, Ints]] = []
        if not complete:
            tried = _with_hidden_classes(shots, labels, random)
        elif len(rows):
            tried = [(np.stack([*scaled.terms(shots[rows], evidence)]), labels[rows])]
        if not (trials := [(terms[..., classes], answers) for terms, answers in tried]):
            return cls(scaled, prior)
        terms = np.concatenate([terms for terms, _ in trials], 1, dtype=np.float32)
        answers = np.searchsorted(classes, np.concatenate([answers for _, answers in trials]))
        # A shot that is left out in several rounds still counts once against the prior.
        stiffness = np.full(len(prior), max(1.0, len(answers) / len(labels)))
        return cls(scaled, fit_weights(terms, answers, prior, stiffness))

    def logits(self, images: Images, left_out: Ints | None = None) -> Floats:
        """If the images are shots, `left_out` has their rows, and each is scored without itself."""
        model, shape = self.scaled.model, (len(images), images.classifier.class_count)
        total, blocks = np.zeros(shape), row_blocks(*shape)
        for rows in blocks:
            part = images[rows] if len(blocks) > 1 else images
            x = part.unit
            evidence = model.evidence(x) if left_out is None else model.left_out(x, left_out[rows])
            for weight, term in zip(self.weights, self.scaled.terms(part, evidence), strict=True):
                total[rows] += weight * term
        return total


def _rows_to_fit_on(shots: Images) -> int:
    return min(_ROWS_TO_FIT_ON, most_rows(shots.classifier.class_count))


def _rows_to_leave_out(labels: Ints, most: int, random: np.random.Generator) -> Ints:
    return np.sort(random.permutation(np.flatnonzero(np.bincount(labels)[labels] > 1))[:most])


def _with_hidden_classes(
    shots: Images, labels: Ints, random: np.random.Generator
) -> Iterator[tuple[Floats, Ints]]:
    """Refit with a third of the classes' shots hidden; judge hidden and left-out shots alike."""
    classes = np.unique(labels)
    for _ in range(3 if len(classes) < _FEW_CLASSES else 1):
        for hidden in np.array_split(random.permutation(classes), _HIDDEN_GROUPS):
            rows = _rows_to_leave_out(labels, _rows_to_fit_on(shots) // _HIDDEN_GROUPS, random)
            visible = ~np.isin(labels, hidden)
            known, unknown = rows[visible[rows]], rows[~visible[rows]]
            if len(known) and len(unknown):
                scaled, evidence = ScaledClassModel.fit(
                    shots[visible], labels[visible], visible.cumsum()[known] - 1
                )
                yield np.stack([*scaled.terms(shots[known], evidence)]), labels[known]
                evidence = scaled.model.evidence(shots.unit[unknown])
                yield np.stack([*scaled.terms(shots[unknown], evidence)]), labels[unknown]


_NEWTON_STEPS = 20


def fit_weights(opinions: Floats, labels: Ints, prior: Floats, stiffness: Floats) -> Floats:
    """A conditional logit model: minimise the labels' NLL plus a pull towards `prior`.

    `opinions` is F x N x C, with one weight for each of the F.

    There are few weights and the loss is convex, so Newton's method takes a handful of steps.
    """
    of_label = opinions[:, np.arange(len(labels)), labels]
    opinions = (opinions - of_label[..., None]).astype(np.float32)
    flat = opinions.reshape(len(opinions), -1)

    def state(weights: Floats) -> tuple[float, Floats]:
        logits = (weights.astype(np.float32) @ flat).reshape(opinions.shape[1:])
        floored = np.maximum(logits, logits.max(1, keepdims=True) - 40)  # no slow subnormals
        total = logsumexp(floored)
        nll = (total - pick(logits, labels)).sum(dtype=np.float64)
        return nll + stiffness @ (weights - prior) ** 2 / 2, np.exp(floored - total[:, None])

    weights = prior
    loss, p = state(weights)
    for _ in range(_NEWTON_STEPS):
        weighted = opinions * p
        means = weighted.sum(2).astype(np.float64)
        gradient = means.sum(1) + stiffness * (weights - prior)
        hessian = weighted.reshape(flat.shape) @ flat.T - means @ means.T + np.diag(stiffness)
        step = np.linalg.lstsq(hessian, gradient)[0]
        if gradient @ step < 0.02:
            break
        for length in 0.5 ** np.arange(12):
            tried, tried_p = state(weights - length * step)
            if tried < loss:
                weights, loss, p = weights - length * step, tried, tried_p
                break
        else:
            break
    return weights
