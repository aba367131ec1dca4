"""The zero-shot logits and the shots' evidence, mixed into a better posterior over the classes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_softmax, logsumexp, most_rows, pick, row_blocks
from misd.classifier import Images
from misd.learning.class_evidence import ClassModel, Evidence
from misd.learning.inner_space import InnerSpace
from misd.method import Task
from misd.views import INNER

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
# With the inner vector: the first four anew, and the weights of its own terms.
_PRIOR_BESIDE_INNER = {"zero-shot": 0.5, "text": 0.0, "gaussian": 1.1, "neighbours": 0.3}
_INNER_PRIOR = {"gaussian": 1.1, "neighbours": 0.2}
_INNER_PRIOR_WITHOUT_SHOTS = {"best gaussian": 0.7, "best neighbours": 0.1, "strangeness": 0.0}
_MODELS_SHARES = (0.7, 0.8)
"""In the odds of the classes without shots, and in the choice among them."""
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
        return cls(model, *_scales(_opinions(model, sample, evidence), evidence)), evidence

    def terms(self, images: Images, evidence: Evidence) -> Iterator[Floats]:
        """One N x C matrix for each weight, in the order of the priors."""
        opinions = zip(_opinions(self.model, images, evidence), self.spreads, strict=True)
        zero_shot, text, centred, gaussian, neighbours = (o / spread for o, spread in opinions)
        from_text = [term - term.mean(1, keepdims=True) for term in (zero_shot, text, centred)]
        yield from from_text[:2]
        without_shots = ~np.isin(np.arange(zero_shot.shape[1]), self.model.classes)
        yield from (_padded(term, ~without_shots) for term in (gaussian, neighbours))
        if without_shots.any():
            strangeness = (evidence.strangeness - self.usual_strangeness) / self.strangeness_spread
            of_image = (np.ones(len(images)), gaussian.max(1), neighbours.max(1), strangeness)
            yield from (term * without_shots for term in from_text)
            yield from (term[:, None] * without_shots for term in of_image)


def _scales(opinions: list[Floats], evidence: Evidence) -> tuple[Floats, float, float]:
    """Each opinion's spread over the classes, and the mean and the spread of the strangeness."""
    spreads = np.sqrt([opinion.var(1).mean() for opinion in opinions], dtype=float)
    mean, spread = float(evidence.strangeness.mean()), float(evidence.strangeness.std())
    return np.where(spreads > 1e-9, spreads, 1), mean, max(spread, 0.01)


def _padded(term: Floats, has_shots: Flags) -> Floats:
    if has_shots.all():
        return term
    padded = np.zeros((len(term), len(has_shots)))
    padded[:, has_shots] = term
    return padded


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
class InnerModel:
    """A second class model, on the view `inner`."""

    space: InnerSpace
    model: ClassModel
    spreads: Floats
    usual_strangeness: float
    strangeness_spread: float

    @classmethod
    def fit(cls, shots: Images, labels: Ints, rows: Ints) -> tuple["InnerModel", Evidence]:
        """As `ScaledClassModel.fit`."""
        space = InnerSpace.fit(shots)
        model = ClassModel.fit(x := space(shots), labels, x[:1])
        if len(rows):
            evidence = model.left_out(x[rows], rows)
        else:
            evidence = model.evidence(space(_few_enough(shots)))
        return cls(
            space, model, *_scales([evidence.gaussian, evidence.neighbours], evidence)
        ), evidence

    def terms(self, images: Images, evidence: Evidence) -> Iterator[Floats]:
        gaussian, neighbours = (
            evidence.gaussian / self.spreads[0],
            evidence.neighbours / self.spreads[1],
        )
        has_shots = np.isin(np.arange(images.classifier.class_count), self.model.classes)
        yield from (_padded(term, has_shots) for term in (gaussian, neighbours))
        if not has_shots.all():
            strangeness = (evidence.strangeness - self.usual_strangeness) / self.strangeness_spread
            of_image = (gaussian.max(1), neighbours.max(1), strangeness)
            yield from (term[:, None] * ~has_shots for term in of_image)


@dataclass(frozen=True, eq=False)
class ShotMixture:
    scaled: ScaledClassModel
    weights: Floats
    """For images that lack the view `inner`."""
    inner: InnerModel | None = None
    weights_with_inner: Floats | None = None
    defers: bool = False
    """Whether classes without shots lean on the model's own logits. In older files they do not."""

    @classmethod
    def fit(cls, task: Task) -> "ShotMixture":
        """The weights are fitted on left-out shots, or left-out classes if some have no shots."""
        # Sorting by content within a class makes the fit independent of the order of the shots.
        order = np.lexsort((*task.shots.features.T[:2], task.labels))
        shots, labels = task.shots[order], task.labels[order]
        random = np.random.default_rng(task.seed)
        rows = _rows_to_leave_out(labels, _rows_to_fit_on(shots), random)
        mixture, left_out = cls.unweighted(shots, labels, rows)
        classes = mixture.scaled.model.classes
        if len(classes) < task.classifier.class_count:
            tried = _with_hidden_classes(shots, labels, random)
        else:
            tried = iter([(left_out, labels[rows])] if len(rows) else [])
        trials = [(np.stack([*t], dtype=np.float32)[..., classes], y) for t, y in tried]
        if not trials:
            return mixture
        terms = np.concatenate([terms for terms, _ in trials], 1)
        answers = np.searchsorted(classes, np.concatenate([answers for _, answers in trials]))
        # A shot that is left out in several rounds still counts once against the prior.
        stiffness = max(1.0, len(answers) / len(labels))

        def fitted(prior: Floats) -> Floats:
            return fit_weights(terms[: len(prior)], answers, prior, np.full(len(prior), stiffness))

        with_inner = None if (prior := mixture.weights_with_inner) is None else fitted(prior)
        return replace(mixture, weights=fitted(mixture.weights), weights_with_inner=with_inner)

    @classmethod
    def unweighted(
        cls, shots: Images, labels: Ints, rows: Ints
    ) -> tuple["ShotMixture", Iterator[Floats]]:
        """With the priors for weights. Also the terms of the shots at `rows`, each left out."""
        scaled, evidence = ScaledClassModel.fit(shots, labels, rows)
        complete = len(scaled.model.classes) == shots.classifier.class_count

        def weights(*priors: dict[str, float]) -> Floats:
            values = np.array([v for p in priors[:: 2 if complete else 1] for v in p.values()])
            return np.r_[values[0] * scaled.spreads[0], values[1:]]

        plain, terms = weights(_PRIOR, _PRIOR_WITHOUT_SHOTS), scaled.terms(shots[rows], evidence)
        defers = shots.has_logits and not complete
        if not shots.has_view(INNER):
            return cls(scaled, plain, defers=defers), terms
        inner, evidence = InnerModel.fit(shots, labels, rows)
        both = weights(
            _PRIOR_BESIDE_INNER, _PRIOR_WITHOUT_SHOTS, _INNER_PRIOR, _INNER_PRIOR_WITHOUT_SHOTS
        )
        return cls(scaled, plain, inner, both, defers), chain(
            terms, inner.terms(shots[rows], evidence)
        )

    def terms(self, images: Images, left_out: Ints | None = None) -> Iterator[Floats]:
        """One N x C matrix for each weight."""

        def evidence(model: ClassModel, x: Floats) -> Evidence:
            if left_out is not None:
                return model.left_out(x, left_out)
            return model.evidence(x, len(model.classes) < images.classifier.class_count)

        yield from self.scaled.terms(images, evidence(self.scaled.model, images.unit))
        if self.inner and images.has_view(INNER):
            yield from self.inner.terms(
                images, evidence(self.inner.model, self.inner.space(images))
            )

    def logits(self, images: Images, left_out: Ints | None = None) -> Floats:
        """If the images are shots, `left_out` has their rows, and each is scored without itself."""
        shape, weights = (len(images), images.classifier.class_count), self.weights
        if self.weights_with_inner is not None and images.has_view(INNER):
            weights = self.weights_with_inner
        total, blocks = np.zeros(shape), row_blocks(*shape)
        for rows in blocks:
            part = images[rows] if len(blocks) > 1 else images
            terms = self.terms(part, None if left_out is None else left_out[rows])
            for weight, term in zip(weights, terms, strict=True):
                total[rows] += weight * term
            if self.defers:
                total[rows] = deferring(total[rows], part.logits, self.has_shots(shape[1]))
        return total

    def has_shots(self, class_count: int) -> Flags:
        return np.isin(np.arange(class_count), self.scaled.model.classes)


def deferring(
    ours: Floats, models: Floats, has_shots: Flags, shares: tuple[float, float] = _MODELS_SHARES
) -> Floats:
    """Move our logits of the classes without shots towards the model's.

    The shots cannot tell such a class from a look-alike that has some. So the odds of all those
    classes together are only ever raised, and the choice among them is mostly the model's.
    """
    own, theirs = (logsumexp(z[:, ~has_shots]) - logsumexp(z[:, has_shots]) for z in (ours, models))
    odds = own + shares[0] * np.maximum(theirs - own, 0)
    among = log_softmax((ours + shares[1] * (models - ours))[:, ~has_shots])
    logits = ours.copy()
    logits[:, ~has_shots] = among + (odds + logsumexp(ours[:, has_shots]))[:, None]
    return logits


def _rows_to_fit_on(shots: Images) -> int:
    return min(_ROWS_TO_FIT_ON, most_rows(shots.classifier.class_count))


def _rows_to_leave_out(labels: Ints, most: int, random: np.random.Generator) -> Ints:
    return np.sort(random.permutation(np.flatnonzero(np.bincount(labels)[labels] > 1))[:most])


def _with_hidden_classes(
    shots: Images, labels: Ints, random: np.random.Generator
) -> Iterator[tuple[Iterator[Floats], Ints]]:
    """Refit with a third of the classes' shots hidden; judge hidden and left-out shots alike."""
    classes = np.unique(labels)
    for _ in range(3 if len(classes) < _FEW_CLASSES else 1):
        for hidden in np.array_split(random.permutation(classes), _HIDDEN_GROUPS):
            rows = _rows_to_leave_out(labels, _rows_to_fit_on(shots) // _HIDDEN_GROUPS, random)
            visible = ~np.isin(labels, hidden)
            known, unknown = rows[visible[rows]], rows[~visible[rows]]
            if len(known) and len(unknown):
                mixture, left_out = ShotMixture.unweighted(
                    shots[visible], labels[visible], visible.cumsum()[known] - 1
                )
                yield left_out, labels[known]
                yield mixture.terms(shots[unknown]), labels[unknown]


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
