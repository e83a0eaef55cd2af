"""The columns that zero trust adds to flows, and how an incident shows them."""

from collections.abc import Mapping
from typing import Any

import polars as pl

#: The features. As context, they stay out of a run that has a privacy guarantee.
ZERO_TRUST = COMPLIANCE, CONFIDENCE, CROSSING, SEVERITY, TIER = (
    "context_zt_compliance",
    "context_zt_confidence",
    "context_zt_crossing",
    "context_zt_severity",
    "context_zt_tier",
)
#: Who was logged in at the source, and the two segments. By their names these are identity, so no model reads them.
USER, PATH = "zt_user", "zt_path"

_FIELDS = {
    "compliance": (COMPLIANCE, pl.Float32()),
    "confidence": (CONFIDENCE, pl.Float32()),
    "crossing": (CROSSING, pl.Boolean()),
    "severity": (SEVERITY, pl.Float32()),
    "tier": (TIER, pl.UInt8()),
    "user": (USER, pl.String()),
    "path": (PATH, pl.String()),
}
SHOWN = pl.Struct({field: dtype for field, (_, dtype) in _FIELDS.items()})


def shown(flows: pl.DataFrame) -> pl.Series:
    """Each flow's context as a `SHOWN` struct; null where it has none."""

    def held(column: str, dtype: pl.DataType) -> pl.Series:
        values = flows.get_column(column, default=pl.Series(dtype=pl.String).clear(len(flows)))
        if dtype != pl.String:
            values = values.cast(pl.Float32, strict=False).fill_nan(None)
        return values.cast(dtype, strict=False)

    fields = pl.DataFrame({field: held(*source) for field, source in _FIELDS.items()})
    return fields.select(zero_trust=pl.when(pl.col("tier").is_not_null()).then(pl.struct(pl.all()))).to_series()


def describe(context: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """An incident's `zero_trust` in words, as labels and their values."""
    if not context:
        return []
    lines = [("Risk tier", f"{context['tier']} of 5")]
    if context["compliance"] is not None:
        lines.append(("Policy compliance", f"{context['compliance']:.0%}"))
    if context["confidence"] is not None:
        who = context["user"] or ("a login" if context["confidence"] else "nobody is logged in")
        lines.append(("Identity confidence", f"{context['confidence']:.0%} ({who})"))
    crossing = f"a crossing of severity {context['severity'] or 0:.2g}" if context["crossing"] else "no crossing"
    lines.append(("Segments", ", ".join(filter(None, (context["path"], crossing)))))
    return lines
