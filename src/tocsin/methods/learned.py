"""The predictor of a gradient method: a shape, and the parameters that descent found for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tocsin.features import Codes
from tocsin.methods.base import Arrays
from tocsin.methods.families import Families, Naming
from tocsin.methods.gradient import Fitted, Floats, Shape, floats
from tocsin.methods.gradient.scores import sigmoid
from tocsin.methods.gradient.shape import under, within


@dataclass(frozen=True, eq=False, kw_only=True)
class Learned(Naming):
    shape: Shape
    parameters: Floats
    #: A slope and an intercept for the logit.
    calibration: Floats

    @classmethod
    def of(cls, shape: Shape, fitted: Fitted, families: Families, **notes: Any) -> Self:
        calibration, notes = np.array(fitted.calibration, np.float32), {"rounds": fitted.rounds, **notes}
        return cls(shape=shape, parameters=fitted.parameters, calibration=calibration, families=families, notes=notes)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any], kinds: Iterable[type[Shape]]) -> Self:
        fields = {**arrays, **metadata}
        shape = {kind.name: kind for kind in kinds}[fields["shape"]].checked(within("shape", fields))
        return cls(
            shape=shape,
            parameters=floats(fields["parameters"], shape.size),
            calibration=floats(fields["calibration"], 2),
            families=Families.checked(fields),
            notes=dict(fields["notes"]),
        )

    def fields(self) -> dict[str, Any]:
        own = {"shape": self.shape.name, "parameters": self.parameters, "calibration": self.calibration}
        return own | under("shape", self.shape.fields())

    def leans_on(self) -> dict[str, float]:
        return self.shape.reads(self.parameters)

    def at_site(self, codes: Mapping[str, Codes]) -> Self:
        return replace(self, shape=self.shape.at_site(codes))

    def probability(self, codes: Mapping[str, Codes], count: int) -> Floats:
        slope, intercept = self.calibration
        return sigmoid(slope * self.shape.logits(self.parameters, codes, np.arange(count))[:, 0] + intercept)
