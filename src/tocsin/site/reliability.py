"""Whether the risks of a site's incidents have matched its analysts' verdicts."""

from typing import Any, NamedTuple

from tocsin.detection.calibration import brier, ece, reliability
from tocsin.site.store import Store

_LATEST, _BINS = 2000, 10


class Reliability(NamedTuple):
    verdicts: int
    attacks: int
    brier: float
    ece: float
    #: For each bin of risk that has verdicts: `incidents`, their mean `predicted` risk and the `observed` share.
    curve: list[dict[str, Any]]


def verdict_reliability(store: Store) -> Reliability | None:
    """Over the latest verdicts; None until there is one."""
    rows = store.rows(
        "SELECT risk, verdict = 'attack' FROM incidents WHERE verdict IS NOT NULL AND family != 'sensor_quiet' "
        "ORDER BY triaged DESC LIMIT ?",
        [_LATEST],
    )
    if not rows:
        return None
    risks, truth = zip(*rows, strict=True)
    curve = reliability(risks, truth, _BINS).rename({"flows": "incidents"}).to_dicts()
    return Reliability(len(rows), sum(truth), brier(risks, truth), ece(risks, truth, _BINS), curve)
