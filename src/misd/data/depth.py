"""Pixels of more than 8 bits as 8. Files seldom say what white is, so their values must."""

import numpy as np
from numpy.typing import NDArray

_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_NO_DATA = (-9999, -32767, -32768)
_LARGEST = 1e30  # beyond lie infinity, and the other marks for no data
_DARK, _FLAT, _FEWEST_SHADES = 1 / 16, 1 / 32, 32
_DARK_OF_255 = 1 / 4  # such values are more often a measurement, as metres of depth
_HIGHLIGHTS_START = 0.95  # a render's lamps and glints lie beyond white
_PIXELS_AT_ONCE = 1 << 22


def to_eight_bits(values: np.ndarray, no_data: float | None = None) -> NDArray[np.uint8]:
    """Of H x W or H x W x C. NaN and the marks for no data are black."""
    marks = _NO_DATA if no_data is None else (*_NO_DATA, no_data)
    black, white = _range(values, marks)
    scaled, rows = np.empty(values.shape, np.uint8), max(1, _PIXELS_AT_ONCE // values.shape[1])
    for start in range(0, len(values), rows):
        block = values[start : start + rows].astype(np.float64)
        block = np.where(np.isin(block, marks), black, block.clip(black, white))
        scaled[start : start + rows] = np.nan_to_num(
            (block - black) * 255 / (white - black)
        ).round()
    return scaled


def _range(values: np.ndarray, marks: tuple[float, ...]) -> tuple[float, float]:
    step = 1 + int((values.size / _PIXELS_AT_ONCE) ** 0.5)
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = np.sort(sample[(np.abs(sample) < _LARGEST) & ~np.isin(sample, marks)])
    if not sample.size:
        return 0, 1
    # No hot or dead pixel sets the scale: a thousandth at each end is passed over, at least one.
    channels = values[0, 0].size
    spare = min(max(channels, sample.size // 1000), (sample.size - 1) // 2)
    low, peak = float(sample[spare]), float(sample[-1 - spare])
    if low < -_DARK * peak and low < peak:  # signed, as a CT scan is
        return low, peak
    if values.dtype.kind in "ui" and peak > 255 and _was_eight_bits(sample):
        return 0, max(65535, peak)
    lit = sample[sample > 0]
    if values.dtype.kind == "f" and peak > 1 and lit[int(_HIGHLIGHTS_START * len(lit))] < 1:
        return 0, 1
    white = next((white for white in (1, *_WHITES) if peak <= white), peak)
    if 2 * low > peak and peak - low < _FLAT * white and len(np.unique(sample)) > _FEWEST_SHADES:
        return low, peak  # such as a thermal camera's kelvins
    dark = _DARK_OF_255 if white == 255 else _DARK
    return 0, peak if 0 < peak < dark * white else white


def _was_eight_bits(sample: np.ndarray) -> bool:
    """Editors widen 8 bits by a factor of 256 or 257, and then a dark picture is meant so."""
    return any(not (sample % factor).any() for factor in (256, 257))
