"""Test one model against another on flows whose truth is known: past verdicts, and generated attacks."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import polars as pl

from tocsin.detection import Detector
from tocsin.features import CONTEXT_PREFIX, with_context
from tocsin.flows import SCHEMA, read
from tocsin.methods import Model


class Differences(NamedTuple):
    """Incidents with a verdict that only one of an old and a new model flags."""

    #: Confirmed attacks that only the old one flags, and that only the new one does.
    lost: int = 0
    gained: int = 0
    #: Known false alarms that only the new one raises, less those that only the old one does.
    more_false_alarms: int = 0


def on_verdicts(detector: Detector, judged: pl.DataFrame, old: Model | None, new: Model | None) -> Differences:
    """`judged` is the sample flows of incidents, with `incident` and `label`."""
    if judged.is_empty():
        return Differences()
    flags = judged.with_columns(
        old=detector.assess(judged, old)["family"].is_not_null(),
        new=detector.assess(judged, new)["family"].is_not_null(),
    )
    incidents = flags.group_by("incident", "label").agg(pl.col("old", "new").any())

    def count(label: str, *, old: bool) -> int:
        return len(incidents.filter(label=label, old=old, new=not old))

    return Differences(
        lost=count("attack", old=True),
        gained=count("attack", old=False),
        more_false_alarms=count("benign", old=False) - count("benign", old=True),
    )


def lost_test_attacks(detector: Detector, columns: Collection[str], old: Model | None, new: Model) -> list[str]:
    """The families of which the old model catches most flows, and the new one under half as many.

    The flows keep only the `columns` that this site's sensors fill. Each model is judged with the baseline and by
    itself, because a baseline that was learned here may find all generated traffic strange.
    """
    flows = _test_traffic()
    families = flows["family"]
    unfilled = [name for name in flows.columns if name not in columns and not name.startswith(CONTEXT_PREFIX)]
    flows = flows.with_columns(pl.lit(None, SCHEMA[name]).alias(name) for name in unfilled if name in SCHEMA)
    flows = flows.drop(name for name in unfilled if name not in SCHEMA)
    before, after = detector.assess(flows, old), detector.assess(flows, new)
    lost: set[str] = set()
    for caught in (pl.col("family").is_not_null(), pl.col("probability").fill_null(0) > 0.5):
        flags = pl.DataFrame({"family": families, "old": before.select(caught), "new": after.select(caught)})
        recall = flags.drop_nulls("family").group_by("family").mean()
        lost.update(recall.filter(pl.col("old") > 0.5, pl.col("new") < pl.col("old") / 2)["family"])
    return sorted(lost)


@cache
def _test_traffic() -> pl.DataFrame:
    """With its context worked out for its own addresses, whatever this site's home networks are."""
    from tocsin.synthetic import traffic

    return pl.concat(with_context([read(traffic(20_000, seed=7919, attack_share=0.2))]))
