import pytest
from scipy.stats import betabinom

from misd.detector.drift import chance_of_at_least


@pytest.mark.parametrize(("count", "total"), [(0, 10), (10, 10), (40, 500), (700, 10_000)])
def test_the_tail_equals_scipys(count, total):
    expected = betabinom.sf(count - 1, total, 8.05, 152.95)
    assert chance_of_at_least(count, total, 8.05, 152.95) == pytest.approx(expected, abs=1e-9)
