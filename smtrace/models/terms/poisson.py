"""Photon counts, whose noise is Poisson."""

import numpy as np

from smtrace.models.terms.term import Term


def has_poisson_dispersion(counts: np.ndarray, brightness: np.ndarray | None) -> bool:
    """Return whether (frame, channel) counts change from frame to frame by about as much as shot noise.

    With `brightness`, only changes in how the counts divide between the channels are judged.
    """
    earlier, later = counts[:-1], counts[1:]
    fraction = (
        0.5 if brightness is None else (brightness[1:] / (brightness[:-1] + brightness[1:] + 1e-9))[:, None]
    )
    total = earlier + later
    variance = total * fraction * (1 - fraction)
    if brightness is not None:
        variance = variance * (1 - total / (total.sum(axis=1, keepdims=True) + 1e-9))
    squares = np.minimum((later - fraction * total) ** 2, 9 * (variance + 0.25))  # larger ones are jumps
    dispersion = np.nansum(squares, axis=0) / np.nansum(variance, axis=0)
    return bool(((dispersion > 0.6) & (dispersion < 2.5)).all())


POISSON = Term("poisson", "The signal is a photon count.", "Poisson noise", stage="noise", allows_counts=True)
