"""Our own quantiles are NumPy's."""

import numpy as np

from arm_passes.ir.quantiles import median, quantile, weighted_quantile


def test_they_agree_with_numpy():
    rng = np.random.default_rng(0)
    for size in [*range(1, 40)] * 5:
        values, weights, share = (
            rng.integers(20, size=size) / 7,
            rng.integers(1, 5, size) / 1,
            rng.choice([0.1, 0.5, 1]),
        )
        assert median(values) == np.median(values)
        assert quantile(values, share) == np.quantile(values, share)
        wanted = np.quantile(values, share, weights=weights, method="inverted_cdf")
        assert weighted_quantile(values, weights, share) == wanted
