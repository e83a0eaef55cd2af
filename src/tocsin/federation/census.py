"""The first sum of every run: how many flows there are of each class."""

import numpy as np

from tocsin.features import CLASSES
from tocsin.federation.steps import Reach, Step

CENSUS = Step(
    "census",
    lambda site, _: np.bincount(site.examples.classes, minlength=len(CLASSES)),
    lambda _: Reach(size=len(CLASSES), largest=1, norm=1),
    lambda counts, _, flows, slack: bool(counts.min() >= -slack and counts.sum() <= flows),
)
