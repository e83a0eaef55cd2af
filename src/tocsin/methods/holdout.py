"""The flows that a site keeps back from training, to validate on."""

import numpy as np
from numpy.typing import NDArray

from tocsin.features import Examples


def hold_out(examples: Examples, share: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Rows to train on, and rows to validate on. The second are evenly spaced within each class."""
    if not 0 <= share <= 0.5:
        raise ValueError("a site holds out half its flows at most")
    order = np.argsort(examples.classes, kind="stable")
    held = np.diff(np.floor(np.arange(len(order) + 1) * share)) > 0
    return np.sort(order[~held]), np.sort(order[held])
