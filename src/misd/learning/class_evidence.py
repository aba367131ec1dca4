"""What the shots say about an image's class, also with one shot left out."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, get_lapack_funcs

from misd.arrays import Floats, Ints, unit

SHARPNESS = 15
"""A neighbour at cosine c weighs exp(SHARPNESS * c)."""
_PAIRS_A_BLOCK = 4_000_000
_VOTERS, _VOTERS_A_CLASS = 5000, 500
"""A class with more shots than both allow votes by a sample, or a fit would take quadratic time."""


def whitener(scatter: Floats, freedom: float) -> Floats:
    """W with W W' the inverse of the shrunk scatter, which shrinks more the fewer rows it has."""
    shrunk, width = scatter.copy(), len(scatter)
    ridge = np.sqrt(width / max(freedom, 1)) * np.trace(scatter) / width
    shrunk.flat[:: width + 1] += ridge if ridge > 1e-9 else 1.0
    lower = cholesky(shrunk.T, lower=True, overwrite_a=True)
    return np.asarray(get_lapack_funcs("trtri", [lower])(lower, lower=True, overwrite_c=True)[0].T)


@dataclass(frozen=True, eq=False)
class Evidence:
    gaussian: Floats
    """N x classes with shots: how much nearer the class mean is than the mean of all shots."""
    neighbours: Floats
    """N x classes with shots: a soft maximum of the cosines to the class's shots."""
    text: Floats
    """N x all classes: agreement with the class's text embedding, in the Gaussian's metric."""
    distance: Floats
    """N: the squared distance from the mean of all shots, in that metric, if asked for."""

    @property
    def strangeness(self) -> Floats:
        """The log squared distance to the nearest class mean."""
        return np.log(np.maximum(self.distance - self.gaussian.max(1), self.distance / 100 + 1e-12))


@dataclass(frozen=True, eq=False)
class ClassModel:
    """Class means with one shrunk covariance, and the shots themselves, sorted by class."""

    classes: Ints
    counts: Ints
    centre: Floats
    whitener: Floats
    means: Floats
    text: Floats
    directions: Floats
    noise: float
    """A new image's expected squared distance from its true class mean.

    A mean of n shots seems noise / n further away than it is. Taking that off keeps the odds even
    between classes of different sizes, a class with one shot left out among them.
    """
    voters: Ints | None = None
    """The shots that `directions` holds, where that is not all of them."""

    @classmethod
    def fit(cls, x: Floats, labels: Ints, text: Floats) -> "ClassModel":
        """`x` and `text` have unit rows, and `labels` are sorted."""
        classes, starts, counts = np.unique(labels, return_index=True, return_counts=True)
        centre = x.mean(0)
        means = np.add.reduceat(x, starts) / counts[:, None].astype(x.dtype)
        residuals = x - means.repeat(counts, 0)
        w = whitener(residuals.T @ residuals, len(x) - len(classes))
        voters = _voters(starts, counts)
        directions = unit((x if voters is None else x[voters]) - centre).astype(np.float32)
        sizes = counts.repeat(counts)
        sample = np.flatnonzero(sizes > 1)[:: len(x) // 256 + 1]
        leverage = sizes[sample] / (sizes[sample] - 1) * ((residuals[sample] @ w) ** 2).sum(1)
        noise = float((leverage / (1 - leverage)).sum() / max(len(sample), 1))
        white_means, white_text = (means - centre) @ w, (text - text.mean(0)) @ w
        return cls(classes, counts, centre, w, white_means, white_text, directions, noise, voters)

    def evidence(self, x: Floats, with_distance: bool = True) -> Evidence:
        """Only the distance needs each image whitened, which is often most of the work."""
        centred, towards = x - self.centre, np.r_[self.means, self.text].T
        if with_distance:
            white = centred @ self.whitener
            products, distance = white @ towards, np.vecdot(white, white)
        else:
            products, distance = np.linalg.multi_dot([centred, self.whitener, towards]), np.empty(0)
        to_means, to_text = np.split(products, [len(self.means)], axis=1)
        return Evidence(self._nearness(to_means), self._neighbours(centred), to_text, distance)

    def left_out(self, x: Floats, rows: Ints) -> Evidence:
        """For the shots at `rows`, each as if it had not been fitted. Their classes need two.

        Removing a shot moves its class's mean and takes one rank from the scatter, so the
        Sherman-Morrison formula gives the new metric without a refit. The centre and the ridge,
        which one shot hardly moves, stay.
        """
        own, every = np.repeat(np.arange(len(self.counts)), self.counts)[rows], np.arange(len(rows))
        white = (x - self.centre) @ self.whitener
        residual = white - self.means[own]
        growth = self.counts[own] / (self.counts[own] - 1)
        leverage, along = (residual**2).sum(1), (residual * white).sum(1)
        gain = growth / (1 - growth * leverage)
        offsets = along[:, None] - residual @ self.means.T
        gaussian = self._nearness(white @ self.means.T)
        gaussian += gain[:, None] * (along[:, None] ** 2 - offsets**2)
        distance = (white**2).sum(1) + gain * along**2
        gaussian[every, own] = (
            distance - gain * growth * leverage + self.noise / (self.counts[own] - 1)
        )
        text = (white + (gain * along)[:, None] * residual) @ self.text.T
        return Evidence(gaussian, self._neighbours(x - self.centre, rows, own), text, distance)

    def _nearness(self, to_means: Floats) -> Floats:
        return 2 * to_means - (self.means**2).sum(1) + self.noise / self.counts

    def _neighbours(self, x: Floats, rows: Ints | None = None, own: Ints | None = None) -> Floats:
        """`x` is centred."""
        queries = x.astype(np.float32)
        queries *= SHARPNESS / np.maximum(np.sqrt(np.vecdot(queries, queries)), 1e-30)[:, None]
        voters = np.arange(len(self.directions)) if self.voters is None else self.voters
        ends = np.searchsorted(voters, self.counts.cumsum())
        counts, sums = np.diff(ends, prepend=0), np.empty((len(x), len(ends)))
        rows = np.full(len(x), -1) if rows is None else rows
        place = np.searchsorted(voters, rows).clip(max=len(voters) - 1)
        votes = voters[place] == rows
        step = max(1, _PAIRS_A_BLOCK // len(voters))
        for first in range(0, len(x), step):
            block = slice(first, first + step)
            weights = queries[block] @ self.directions.T
            np.exp(weights, out=weights)
            weights[votes[block], place[block][votes[block]]] = 0
            sums[block] = np.add.reduceat(weights, ends - counts, 1)
        itself = 0 if own is None else np.where(votes, own, -1)[:, None] == np.arange(len(counts))
        return np.log(sums / (counts - itself))


def _voters(starts: Ints, counts: Ints) -> Ints | None:
    most = max(_VOTERS // len(counts), _VOTERS_A_CLASS)
    if counts.max() <= most:
        return None
    shares = zip(starts, counts, np.minimum(counts, most), strict=True)
    return np.concatenate([start + np.arange(kept) * size // kept for start, size, kept in shares])
