"""Blends of a flow with usual flows: what an explainer shows a model that it cannot look inside."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.calibration import Floats, log_odds
from tocsin.features import Codes
from tocsin.features.trail import TRAIL_PARTS
from tocsin.methods import Predictor

_PART_OF = {feature: name for name, part in TRAIL_PARTS.items() for feature in part.features}


class Blends:
    """A player is a feature, or a half of the trail: its bytes mean something only together."""

    def __init__(self, predictor: Predictor, codes: Mapping[str, Codes], background: Mapping[str, Codes]) -> None:
        self._predictor, self._codes, self._background = predictor, codes, background
        owners = {feature: _PART_OF.get(feature, feature) for feature in predictor.reads}
        self.players = list(dict.fromkeys(owners.values()))
        self._places = {feature: self.players.index(owner) for feature, owner in owners.items()}
        #: The number of flows to explain, and of usual ones.
        self.count, self.usual = (len(own[next(iter(owners))]) for own in (codes, background))

    def margins(self, row: int, donors: NDArray[np.intp], taken: NDArray[np.bool_]) -> Floats:
        """The log-odds of each blend: a usual flow from `donors`, with the `taken` players of the flow at `row`."""
        blended = {
            feature: np.where(taken[:, place], self._codes[feature][row], self._background[feature][donors])
            for feature, place in self._places.items()
        }
        return log_odds(self._predictor.probability(blended, len(donors)))
