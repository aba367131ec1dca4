"""Which images are most worth a label: those that stand for many doubtful ones."""

import heapq

import numpy as np

from misd.arrays import Floats, Ints, unit

_MOST_PICKS, _SHARPNESS = 1000, 2


def worth_labelling(vectors: Floats, doubt: Floats, count: int) -> Ints:
    """Each pick covers the most doubt that earlier ones left (greedy facility location).

    Late picks cover little but themselves, so past the first they follow their own doubt.
    """
    x = unit(vectors - vectors.mean(0, dtype=np.float64)).astype(np.float32)
    likeness = np.maximum(x @ x.T, 0) ** _SHARPNESS
    doubt, covered, picks = doubt.astype(np.float32), np.zeros(len(x), np.float32), list[int]()
    gains = [(-gain, row) for row, gain in enumerate((likeness @ doubt).tolist())]
    heapq.heapify(gains)
    while gains and len(picks) < min(count, _MOST_PICKS):
        _, row = heapq.heappop(gains)
        gain = float(np.maximum(likeness[row] - covered, 0) @ doubt)
        # Gains only fall, so one that still leads after its update is the best.
        if gains and gain < -gains[0][0]:
            heapq.heappush(gains, (-gain, row))
        else:
            picks.append(row)
            covered = np.maximum(covered, likeness[row])
    rest = np.argsort(-doubt, kind="stable")
    return np.r_[picks, rest[~np.isin(rest, picks)]].astype(np.int64)[:count]
