"""What the shots say about an image's class, and about each shot's own when it is left out."""

from dataclasses import dataclass

import numpy as np

from misd.arrays import Floats, Ints

SHARPNESS = 15
"""A neighbour at cosine c weighs exp(SHARPNESS * c)."""
_PAIRS_A_BLOCK, _COLUMNS_A_BLOCK = 4_000_000, 128
_VOTERS, _VOTERS_A_CLASS = 5000, 500
"""A class with more shots than both allow votes by a sample, or a fit would take quadratic time."""


def whitener(scatter: Floats, freedom: float) -> Floats:
    """Return the upper triangular W for which W W' is the inverse of the shrunk scatter matrix.

    The fewer degrees of freedom the scatter has, the more it is shrunk towards the identity.
    """
    from scipy.linalg import cholesky, get_lapack_funcs  # Only a fit needs this slow import.

    shrunk, width = scatter.copy(), len(scatter)
    ridge = np.sqrt(width / max(freedom, 1)) * np.trace(scatter) / width
    shrunk.flat[:: width + 1] += ridge if ridge > 1e-9 else 1.0
    lower = cholesky(shrunk.T, lower=True, overwrite_a=True)
    invert_triangle = get_lapack_funcs("trtri", [lower])
    return np.asarray(invert_triangle(lower, lower=True, overwrite_c=True)[0].T)


def whiten(x: Floats, whitener: Floats) -> Floats:
    """Return `x @ whitener` in the precision of x, and skip most zeros of the triangle.

    SciPy's triangular product is no faster, and keeps other threads waiting.
    """
    white = np.empty_like(x)
    for end in range(_COLUMNS_A_BLOCK, len(whitener) + _COLUMNS_A_BLOCK, _COLUMNS_A_BLOCK):
        columns = slice(end - _COLUMNS_A_BLOCK, end)
        np.matmul(x[:, :end], whitener[:end, columns], out=white[:, columns], dtype=x.dtype)
    return white


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a `ClassModel` makes of N images. Distances and products are taken after whitening."""

    gaussian: Floats
    """For each class with shots, how much nearer its mean is than the mean of all shots."""
    neighbours: Floats
    """For each class with shots, a soft maximum of the cosines to its shots."""
    text: Floats
    """For every class, the product with its text embedding."""
    distance: Floats
    """The squared distance from the mean of all shots."""

    @property
    def nearest(self) -> Floats:
        """Return the squared distance to the nearest class mean."""
        return np.maximum(self.distance - self.gaussian.max(1), self.distance / 100 + 1e-12)


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Gives `Evidence.gaussian` as a linear function of whitened images."""

    slopes: Floats
    offsets: Floats

    @classmethod
    def of_shrunk_means(cls, means: Floats, counts: Ints, noise: float) -> "Discriminant":
        """Shrink the class means by empirical Bayes, with their own scatter as the prior's.

        Look-alike classes then share their shots, and the part of their difference that sampling
        could explain counts for less. That blurs classes which the shots do tell apart, so the
        shrinkage fades with the share of the means' scatter that is noise. The result is scaled
        back to the size of the plain evidence, on which the mixture's weights are fitted.
        """
        from scipy.linalg import cho_factor, cho_solve

        scatter = float(np.vdot(means, means))
        noise_share = (len(means) - 1) * np.mean(noise / counts) / (scatter + 1e-12)
        strength = 2 * min(noise_share, 1) ** 2
        roots = np.sqrt(counts)[:, None]
        weighted = roots * means.astype(float)
        is_wide = len(means) <= means.shape[1]  # The smaller Gram matrix gives the same solution.
        gram = weighted @ weighted.T if is_wide else weighted.T @ weighted
        gram.flat[:: len(gram) + 1] += strength * noise + 1e-9 * np.trace(gram) + 1e-12
        factor = cho_factor(gram)
        solved = cho_solve(factor, weighted) if is_wide else cho_solve(factor, weighted.T).T
        sampling_error = noise * solved / roots
        shrunk = means - strength * sampling_error
        scale = scatter / max(np.vdot(means, shrunk), 1e-30)
        offsets = scale * np.vecdot(sampling_error - shrunk, shrunk)
        return cls((2 * scale * shrunk.T).astype(np.float32), offsets)


@dataclass(frozen=True, eq=False)
class ClassModel:
    """Gaussian classes with one shrunk covariance, and the shots themselves, sorted by class."""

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
    between classes of different sizes, such as a class with one shot left out and the others.
    """
    voters: Ints | None = None
    """The shots that `directions` holds, or None if it holds them all."""

    @classmethod
    def fit(cls, x: Floats, labels: Ints, text: Floats) -> "ClassModel":
        """Fit the model. `x` and `text` must have rows of unit length, and `labels` be sorted."""
        classes, starts, counts = np.unique(labels, return_index=True, return_counts=True)
        centre, voters = x.mean(0), _voters(starts, counts)
        residuals = x - centre
        directions = _directions(residuals if voters is None else residuals[voters])
        means = np.empty((len(classes), x.shape[1]), x.dtype)
        # Working in place, a class at a time, saves several copies of a large set of shots.
        for mean, members in zip(means, np.split(residuals, starts[1:]), strict=True):
            members -= members.mean(0, out=mean)
        w = whitener(residuals.T @ residuals, len(x) - len(classes))
        sizes = counts.repeat(counts)
        sample = np.flatnonzero(sizes > 1)[:: len(x) // 256 + 1]
        leverage = sizes[sample] / (sizes[sample] - 1) * (whiten(residuals[sample], w) ** 2).sum(1)
        noise = float((leverage / (1 - leverage)).sum() / max(len(sample), 1))
        white_means, white_text = whiten(means, w), whiten(text - text.mean(0), w)
        return cls(classes, counts, centre, w, white_means, white_text, directions, noise, voters)

    def evidence(self, x: Floats, discriminant: Discriminant | None = None) -> Evidence:
        """Return the evidence on new images. By default, it comes from the plain class means."""
        centred = (x - self.centre).astype(np.float32, copy=False)
        white = whiten(centred, self.whitener)
        if discriminant:
            gaussian: Floats = white @ discriminant.slopes + discriminant.offsets
        else:
            gaussian = self._nearness(white @ self.means.T.astype(np.float32))
        text = white @ self.text.T.astype(np.float32)
        return Evidence(gaussian, self._neighbours(centred), text, np.vecdot(white, white))

    def left_out(self, x: Floats, rows: Ints) -> Evidence:
        """Return the evidence on the shots at `rows`, each as if the fit had not seen it.

        Removing a shot moves its class's mean and takes one rank from the scatter, so the
        Sherman-Morrison formula gives the new metric without a refit. The centre and the ridge,
        which one shot hardly moves, stay. Each of these shots' classes needs a second shot.
        """
        own = np.repeat(np.arange(len(self.counts)), self.counts)[rows]
        white = whiten(x - self.centre, self.whitener)
        residual = white - self.means[own]
        growth = self.counts[own] / (self.counts[own] - 1)
        leverage, along = np.vecdot(residual, residual), np.vecdot(residual, white)
        gain = growth / (1 - growth * leverage)
        offsets = along[:, None] - residual @ self.means.T
        gaussian = self._nearness(white @ self.means.T)
        gaussian += gain[:, None] * (along[:, None] ** 2 - offsets**2)
        distance = np.vecdot(white, white) + gain * along**2
        gaussian[np.arange(len(rows)), own] = (
            distance - gain * growth * leverage + self.noise / (self.counts[own] - 1)
        )
        text = (white + (gain * along)[:, None] * residual) @ self.text.T
        return Evidence(gaussian, self._neighbours(x - self.centre, rows, own), text, distance)

    def with_heavy_tails(self, evidence: Evidence) -> Floats:
        """Return `evidence.gaussian` for classes that follow Student's t distribution.

        It is a log ratio of distances in place of their difference, so an image that is far from
        every class is not confidently given to the least distant one.
        """
        # Single shots and near-copies show too little noise, so the means' spread is a floor.
        scale = max(2 * self.noise, float(np.vecdot(self.means, self.means).mean()), 1e-12)
        beyond_nearest = evidence.gaussian.max(1, keepdims=True) - evidence.gaussian
        to_means = beyond_nearest + (evidence.nearest + scale)[:, None]
        return np.log((evidence.distance + scale)[:, None] / to_means)

    def _nearness(self, to_means: Floats) -> Floats:
        return 2 * to_means - (self.means**2).sum(1) + self.noise / self.counts

    def _neighbours(
        self, centred: Floats, rows: Ints | None = None, own: Ints | None = None
    ) -> Floats:
        """Return the log of the mean weight of each class's shots as neighbours of each image.

        If the images are the shots at `rows`, of the classes `own`, none is its own neighbour.
        """
        queries = SHARPNESS * _directions(centred)
        voters = np.arange(len(self.directions)) if self.voters is None else self.voters
        ends = np.searchsorted(voters, self.counts.cumsum())
        counts, sums = np.diff(ends, prepend=0), np.empty((len(queries), len(ends)))
        rows = np.full(len(queries), -1) if rows is None else rows
        place = np.searchsorted(voters, rows).clip(max=len(voters) - 1)
        is_voter = voters[place] == rows
        step = max(1, _PAIRS_A_BLOCK // len(voters))
        for first in range(0, len(queries), step):
            block = slice(first, first + step)
            weights = queries[block] @ self.directions.T
            np.exp(weights, out=weights)
            weights[is_voter[block], place[block][is_voter[block]]] = 0
            sums[block] = np.add.reduceat(weights, ends - counts, 1)
        if own is not None:
            counts = counts - (np.where(is_voter, own, -1)[:, None] == np.arange(len(counts)))
        return np.log(sums / counts)


def _directions(centred: Floats) -> Floats:
    """Return the rows at unit length, in float32."""
    lengths = np.maximum(np.sqrt(np.vecdot(centred, centred)), 1e-30)
    return np.divide(centred, lengths[:, None], dtype=np.float32)


def _voters(starts: Ints, counts: Ints) -> Ints | None:
    """Return an evenly spaced sample of each large class and all of each small one, or None."""
    most = max(_VOTERS // len(counts), _VOTERS_A_CLASS)
    if counts.max() <= most:
        return None
    classes = zip(starts, counts, np.minimum(counts, most), strict=True)
    return np.concatenate([start + np.arange(kept) * size // kept for start, size, kept in classes])
