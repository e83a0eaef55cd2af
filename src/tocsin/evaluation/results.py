"""What an evaluation found, as plain data. The JSON report is these objects, and the HTML is drawn from them."""

import statistics
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel

from tocsin.evaluation.contenders import Kind
from tocsin.evaluation.metrics import Measures
from tocsin.methods import Card

Points = list[tuple[float, float]]


class Spread(BaseModel):
    """One measure over the seeds."""

    mean: float
    #: The sample standard deviation; None with one value.
    deviation: float | None
    values: list[float]

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        if not (known := [value for value in values if value is not None]):
            return None
        deviation = statistics.stdev(known) if len(known) > 1 else None
        return cls(mean=statistics.fmean(known), deviation=deviation, values=known)


class Table(BaseModel):
    """Floats are shown to four places, so give other numbers as integers or text."""

    title: str
    headings: list[str]
    rows: list[list[Spread | str | int | float | None]]
    note: str = ""


class Series(BaseModel):
    name: str
    points: Points


class Plot(BaseModel):
    title: str
    x: str
    y: str
    series: list[Series]
    style: Literal["lines", "marked", "dots"] = "lines"
    #: Names for the rows 0, 1, 2... of the y axis, in place of numbers.
    rows: list[str] = []
    log_x: bool = False
    log_y: bool = False
    #: For counts: the y axis starts at zero.
    from_zero: bool = False
    diagonal: bool = False
    note: str = ""


class Score(BaseModel):
    """One contender over all the seeds. Curves, confusion, card and findings are the first seed's."""

    label: str
    kind: Kind
    metrics: dict[str, Spread | None]
    #: On the test flows that repeat neither a training flow nor an earlier test flow.
    deduplicated: dict[str, Spread | None]
    #: Means on each site's test flows.
    sites: dict[str, Measures]
    #: For each class, the mean share `flagged` as attacks, and the `f1` of naming it.
    families: dict[str, Measures]
    #: For local-only training: the means of each site's own model on all the test flows.
    alone: dict[str, Measures]
    #: For one training.
    seconds: float
    sums: float | None
    upload_bytes_per_site: float | None
    curves: dict[str, Points]
    #: Flows by true class, then by the class given.
    confusion: dict[str, dict[str, int]]
    card: Card | None
    findings: dict[str, Any]

    def mean(self, metric: str) -> float | None:
        spread = self.metrics[metric]
        return spread.mean if spread else None


class Comparison(BaseModel):
    """The first method against another contender, paired by seed."""

    other: str
    metric: str
    difference: float
    wins: int
    pairs: int
    #: Two-sided, from Wilcoxon's signed-rank test.
    p: float


class Giveaway(BaseModel):
    column: str
    #: The balanced accuracy on test flows of a rule that reads this column alone.
    accuracy: float
    #: Whether models read it. Identity columns and dropped ones are never read.
    read: bool


class Audit(BaseModel):
    """Of the first seed's split. Flows count as the same when their own features are."""

    flows: int
    tested: int
    #: Flows that repeat an earlier one.
    duplicates: int
    #: Test flows that repeat a training flow.
    across_split: int
    #: Flows whose features also occur under the other label, and the errors that this forces on any model of them.
    conflicting: int
    forced_errors: int
    columns: list[Giveaway]


class Result(BaseModel):
    title: str
    experiment: dict[str, Any]
    #: Each site's flows by class, under the first seed.
    sites: dict[str, dict[str, int]]
    #: By label, in the order of the experiment.
    scores: dict[str, Score]
    #: Contenders whose training ended in an error, and the error.
    failures: dict[str, str]
    comparisons: list[Comparison]
    audit: Audit
    notes: list[str]

    def spread(self, label: str, metric: str, *, deduplicated: bool = False) -> Spread | None:
        """None if the contender failed, or the measure is undefined."""
        score = self.scores.get(label)
        return None if score is None else (score.deduplicated if deduplicated else score.metrics)[metric]
