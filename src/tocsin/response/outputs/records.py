"""What the JSON formats share."""

import json
from typing import Any

import polars as pl

from tocsin.flows import with_community_id


def records(incidents: pl.DataFrame) -> list[dict[str, Any]]:
    """A dictionary for each incident, whose samples have their Community IDs."""
    rows = incidents.to_dicts()
    samples = [sample for row in rows for sample in row["samples"] or ()]
    if samples:
        flows = incidents["samples"].explode().drop_nulls().struct.unnest()
        for sample, community_id in zip(samples, with_community_id(flows)["community_id"], strict=True):
            sample["community_id"] = community_id
    return [row | {"samples": row["samples"] or [], "drivers": row["drivers"] or []} for row in rows]


def response_of(incident: dict[str, Any]) -> dict[str, Any]:
    """What the site's policy and response rules say of an incident, where it has them."""
    return {key: incident.get(key) for key in ("zero_trust", "response", "rules")}


def line(event: dict[str, Any]) -> str:
    """One line of ASCII. What is absent is left out: neither format has nulls."""
    return json.dumps(_present(event), separators=(",", ":"), allow_nan=False)


def _present(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _present(item)) is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _present(item)) is not None] or None
    return value
