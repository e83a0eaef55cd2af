"""What every method is: settings that can be fitted on a federation, giving a predictor that can be saved as data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CELLS, Codes
from tocsin.federation import Federation, Step
from tocsin.settings import Strict

#: Called with a stage's name, the work done and the work in all.
Progress = Callable[[str, int, int], None]
Arrays = Mapping[str, NDArray[Any]]
#: The stage of training that names attack families. Its cost is reported apart.
FAMILY_STAGE = "family"
MOST_LEAN = 4.5


class Predictor(ABC):
    """`codes` holds a batch's features. Any of them may be missing, and it may have others."""

    #: Hardly any benign training flow with context had log-odds between minus this and zero.
    lean: float = 0.0

    @property
    @abstractmethod
    def reads(self) -> Mapping[str, float]:
        """The features that it reads, and how heavily it leans on each."""

    @abstractmethod
    def probability(self, codes: Mapping[str, Codes], count: int) -> NDArray[np.float32]:
        """The probability that each of `count` flows is an attack."""

    @abstractmethod
    def family(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        """The likeliest attack class, as a place in `CLASSES`, of the flows at `rows`, supposing they are attacks."""

    @property
    def findings(self) -> Mapping[str, Any]:
        """What training chose and found, as JSON. The card keeps it."""
        return {}

    def probes(self, feature: str) -> Codes:
        """Codes that cover the different ways in which it treats a feature. Tests for backdoors try each."""
        return np.arange(0, CELLS, CELLS // 64, dtype=np.uint16)

    @abstractmethod
    def state(self) -> tuple[Arrays, dict[str, Any]]:
        """Arrays and JSON, for `Method.restore`."""


class Method(Strict, ABC):
    """A method's fields are its settings."""

    name: ClassVar[str]
    #: The site half. A deployed site runs no step that an installed method does not list here.
    steps: ClassVar[tuple[Step, ...]]
    #: Whether it reads each flow's trail. Flows are given one only then.
    trail: ClassVar[bool] = False

    @abstractmethod
    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Predictor]:
        """The hub half. It yields the model so far every few rounds, and last the finished one.

        Given the same seed and the same sums, it must ask the same questions: that is how a run resumes.
        """

    @classmethod
    @abstractmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Predictor:
        """Raises KeyError, TypeError or ValueError if the state is not sound."""
