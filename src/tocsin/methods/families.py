"""Names for attacks, for any method whose own model only tells attack from benign: a softmax over bins."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CLASSES, Codes, commonest_family, named_families
from tocsin.federation import Federation
from tocsin.methods.base import FAMILY_STAGE, Arrays, Predictor, Progress
from tocsin.methods.bins import Bins
from tocsin.methods.gradient import Floats, descend, floats, steps_of
from tocsin.methods.gradient.additive import Additive, AdditivePlan
from tocsin.methods.gradient.shape import under, within

FAMILY_STEPS = steps_of(Additive)
#: Of a noisy run's budget.
FAMILY_SHARE = 0.1
_PLAN = AdditivePlan(rounds=25, noisy_rounds=25, holdout=0, epoch_flows=4096, learning_rate=1)


@dataclass(frozen=True, eq=False)
class Families:
    #: One output for each of `classes`.
    shape: Additive
    parameters: Floats
    classes: tuple[int, ...]

    @classmethod
    def commonest(cls, federation: Federation, bins: Bins) -> Self:
        """Gives every attack the commonest family's name. It costs nothing, so checkpoints use it."""
        shape = Additive(bins.keep(np.zeros(1, int)))
        commonest = commonest_family(federation.census)
        return cls(shape, np.zeros(shape.size, np.float32), (commonest,))

    @classmethod
    def fit(cls, federation: Federation, bins: Bins, *, seed: int, progress: Progress) -> Self:
        classes = named_families(federation.census)
        if len(classes) == 1:
            return cls.commonest(federation, bins)
        shape, report = Additive(bins, len(classes)), partial(progress, "Learning families")
        share = min(FAMILY_SHARE, federation.budget_left)
        with federation.stage(FAMILY_STAGE):
            *_, fitted = descend(federation, shape, _PLAN, seed=seed, share=share, report=report, targets=classes)
        return cls(shape, fitted.parameters, tuple(classes))

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        own = within("families", fields)
        shape, classes = Additive.checked(own), tuple(CLASSES.index(name) for name in own["names"])
        if shape.outputs != len(classes):
            raise ValueError("the families do not fit their model")
        return cls(shape, floats(own["parameters"], shape.size), classes)

    def fields(self) -> dict[str, Any]:
        names = [CLASSES[number] for number in self.classes]
        return under("families", {**self.shape.fields(), "parameters": self.parameters, "names": names})


@dataclass(frozen=True, eq=False, kw_only=True)
class Naming(Predictor):
    """A predictor that leaves families to `Families`. A subclass gives `probability`, `leans_on` and `fields`."""

    families: Families
    notes: Mapping[str, Any]

    @property
    def findings(self) -> Mapping[str, Any]:
        return self.notes

    @abstractmethod
    def leans_on(self) -> dict[str, float]:
        """`reads`, for the attack/benign model alone."""

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """Arrays and JSON together."""

    @cached_property
    def reads(self) -> Mapping[str, float]:
        return dict.fromkeys(self.families.shape.bins.features, 0.0) | self.leans_on()

    def family(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        logits = self.families.shape.logits(self.families.parameters, codes, rows)
        return np.asarray(np.take(self.families.classes, logits.argmax(1)), np.uint8)

    def state(self) -> tuple[Arrays, dict[str, Any]]:
        fields = {**self.fields(), **self.families.fields(), "notes": self.notes}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        return arrays, {name: value for name, value in fields.items() if name not in arrays}
