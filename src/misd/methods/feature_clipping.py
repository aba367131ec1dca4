"""FeatureClipping (Tao et al., AAAI 2025): z'_k = scale * clamp(x, -kappa, kappa) . t_k / |x|.

kappa runs over 0.01, 0.02, ..., 20 and infinity. Of the values that keep more than 99% of the
shots' accuracy, the first with the lowest NLL wins. It can change the prediction.

Adapted to a cosine classifier: the norm is the unclipped one, so the classifier stays linear.
Unit-length embeddings are first given the length sqrt(D)/2, which the grid suits.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from misd.arrays import Floats, is_unit, logsumexp, pick, usual_length
from misd.classifier import Images
from misd.method import Method, NotApplicable, Scores, Task

GRID = np.arange(1, 2001) / 100


class FeatureClipping(Method):
    title = "FeatureClipping"

    def fit(self, task: Task) -> Self:
        if task.shots.own_logits is not None:
            raise NotApplicable("it recomputes the logits, which it cannot do for a network's own")
        features = task.shots.features
        self.length = usual_length(features) if is_unit(features).all() else None
        self.kappa: float | None = None
        floor = 0.99 * task.correct.mean()
        lowest = np.mean(logsumexp(task.shots.logits) - pick(task.shots.logits, task.labels))
        for kappa, logits, right in self._sweep(task):
            if right.mean() > floor:
                rounded = logits.astype(np.float32)
                nll = np.mean(logsumexp(rounded) - pick(rounded, task.labels), dtype=np.float64)
                if nll <= lowest:  # the sweep runs downward, so a tie goes to the first value
                    self.kappa, lowest = float(kappa), nll
        return self

    def score(self, images: Images) -> Scores:
        logits = images.logits
        if self.kappa is not None:
            x, gain = self._features(images)
            logits = gain * (x.clip(-self.kappa, self.kappa) @ images.classifier.unit_text.T)
        return Scores.of_logits(logits, logits.argmax(1))

    def parameter_count(self) -> int:
        return 1

    def _features(self, images: Images) -> tuple[Floats, Floats]:
        x = images.features.astype(np.float64) if self.length is None else images.unit * self.length
        return x, images.classifier.logit_scale / np.linalg.norm(x, axis=1, keepdims=True)

    def _sweep(self, task: Task) -> Iterator[tuple[float, Floats, np.ndarray]]:
        """The logits at each kappa, from the top down, without a matrix product for each.

        They are linear in kappa until another entry of x is clipped, so each entry updates a
        slope and an intercept once.
        """
        x, gain = self._features(task.shots)
        text = np.ascontiguousarray(task.classifier.unit_text.T)
        step = np.searchsorted(GRID, np.abs(x).ravel()).astype(np.int16) - 1
        order = np.argsort(step, kind="stable")
        starts = np.searchsorted(step[order], np.arange(len(GRID) + 1))
        intercept, slope = task.shots.logits.copy(), np.zeros_like(task.shots.logits)
        for index in range(step.max(), -1, -1):
            rows, columns = np.divmod(order[starts[index] : starts[index + 1]], x.shape[1])
            touched, row_starts = np.unique(rows, return_index=True)
            if len(rows):
                layout, shape = (columns, np.r_[row_starts, len(rows)]), (len(touched), x.shape[1])
                values, gains = x[rows, columns], gain[rows, 0]
                intercept[touched] -= csr_array((values * gains, *layout), shape) @ text
                slope[touched] += csr_array((np.sign(values) * gains, *layout), shape) @ text
            logits = intercept + GRID[index] * slope
            yield GRID[index], logits, logits.argmax(1) == task.labels
