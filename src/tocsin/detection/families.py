"""What kind of attack a flagged flow is."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.calibration import Floats
from tocsin.detection.grouping import FAMILIES, PROBES
from tocsin.detection.lens import codes_for
from tocsin.features import CLASSES, Codes
from tocsin.features.addresses import AWAY
from tocsin.features.behaviour import PORT_SCAN, RULES
from tocsin.features.ends import Ends
from tocsin.methods import Model

_SCAN, _FLOOD, _ANOMALY = map(FAMILIES.index, ("scan", "flood", "anomaly"))
_OF_RULE = np.array([FAMILIES.index(rule.family) for rule in RULES], np.uint8)
_OF_CLASS = np.array([FAMILIES.index(name if name in FAMILIES else "other") for name in CLASSES], np.uint8)


def name_families(
    model: Model | None, codes: Mapping[str, Codes], rows: NDArray[np.intp], odds: Floats, rules: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    """Places in `FAMILIES` for the flows at `rows`. A rule that holds decides, as it can say why; then the model."""
    strongest = np.argmax(odds, axis=0)
    ruled = (odds[1] > 1) | (strongest == 1)
    families = np.where(ruled, _OF_RULE[rules], _ANOMALY).astype(np.uint8)
    modelled = (~ruled | (families == PROBES)) & ((odds[0] > 1) | (strongest == 0))
    if model and modelled.any():
        families[modelled] = _OF_CLASS[model.predictor.family(codes_for(model, codes), rows[modelled])]
    return np.where(families == PROBES, _SCAN, families).astype(np.uint8)


def roll_up(families: NDArray[np.uint8], ends: Ends, odds: Floats, rules: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Outsiders' scans and unanswered knocks are probes, unless they try many ports of a host or amount to a flood."""
    ruled = (odds[1] > 1) & (_OF_RULE[rules] != PROBES)
    knocks = (
        ends.inbound & ((families == _SCAN) | ends.failed) & ~(ruled & ((rules == PORT_SCAN) | (families == _FLOOD)))
    )
    # With no home networks to go by, a stranger's few knocks must still not be an incident each.
    strays = (ends.src.scopes == AWAY) & ends.failed & ~ruled
    return np.where(knocks | strays, PROBES, families).astype(np.uint8)
