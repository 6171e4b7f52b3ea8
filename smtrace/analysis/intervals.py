"""Posterior draws as table columns."""

import numpy as np


def summarize_draws(name: str, draws: np.ndarray, prefix: str | None = None) -> dict[str, np.ndarray]:
    """Return the median and central 95% interval of `(draw, row)` values.

    The interval's columns are `prefix` + "lower" and "upper"; by default the prefix is `name` + "_".
    """
    prefix = f"{name}_" if prefix is None else prefix
    # Taking actual draws preserves infinities.
    quantiles = np.quantile(draws, [0.5, 0.025, 0.975], axis=0, method="nearest")
    return dict(zip((name, f"{prefix}lower", f"{prefix}upper"), quantiles, strict=True))
