"""Suricata's EVE log: its `flow` events, labelled by its `alert` events."""

from typing import Any

import polars as pl

from tocsin.flows import cells
from tocsin.flows.jsonlines import sound_json
from tocsin.flows.labels import UNFLAGGED_WEIGHT, family_of
from tocsin.flows.layouts.sensors import SURICATA
from tocsin.flows.lines import join_lines, keep_sound, split_lines
from tocsin.flows.options import ReadOptions
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

ALERT_WEIGHTS = {1: 0.5, 2: 0.25}
"""By Suricata's severity, of which 1 is the highest."""
LEAST_ALERT_WEIGHT = 0.1

_MOST_WAITING_ALERTS = 200_000
_NUMBER, _TEXT = pl.Int64(), pl.String()
_COUNTS = [f"{count}_to{side}" for count in ("pkts", "bytes") for side in ("server", "client")]
_FLOW: dict[str, pl.DataType] = {
    **dict.fromkeys(("flow_id", "src_port", "dest_port", "icmp_type", "icmp_code"), _NUMBER),
    **dict.fromkeys(("src_ip", "dest_ip", "proto", "app_proto", "vlan"), _TEXT),
    "flow": pl.Struct({**dict.fromkeys(_COUNTS, _NUMBER), "start": _TEXT, "end": _TEXT, "alerted": pl.Boolean}),
    "tcp": pl.Struct({"tcp_flags_ts": _TEXT, "tcp_flags_tc": _TEXT}),
}
_ALERT: dict[str, pl.DataType] = {
    "flow_id": _NUMBER,
    "alert": pl.Struct({"signature": _TEXT, "category": _TEXT, "severity": _NUMBER}),
}


def is_eve(objects: list[dict[str, Any]]) -> bool:
    return any("event_type" in record and "timestamp" in record for record in objects)


class Eve:
    """An alert comes before its flow's event, and waits for it. `alerted` still marks a flow whose alert is lost."""

    def __init__(self, options: ReadOptions) -> None:
        self.translator = Translator(_fields(pl.Series([], dtype=pl.String), _FLOW).columns, options, SURICATA)
        self._alerts = self._read_alerts(pl.Series([], dtype=pl.String))
        self._has_flows = False

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def is_independent(self, chunk: bytes) -> bool:
        return False

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        lines = split_lines(chunk).str.strip_chars(" \t\ufeff")
        lines = lines.filter(lines != "")
        lines = keep_sound(lines, lines.str.starts_with("{") & lines.str.ends_with("}"), "not a JSON object", tally)
        if len(new := _events(lines, "alert")):
            alerts = pl.concat([self._alerts, self._read_alerts(new)]).tail(_MOST_WAITING_ALERTS)
            self._alerts = alerts.filter(pl.int_range(pl.len()).over("flow_id", order_by="severity") == 0)
        records = _fields(_events(lines, "flow"), _FLOW, tally)
        tally.records += records.height
        self._has_flows |= bool(records.height)
        if not self._has_flows and (one_way := len(_events(lines, "netflow"))):
            tally.records += one_way
            tally.skip("Suricata netflow event; add `flow` to eve-log's types", one_way)
        return self._labelled(self.translator(records, tally), records)

    def _read_alerts(self, lines: pl.Series) -> pl.DataFrame:
        alerts = _fields(lines, _ALERT, Tally()).drop_nulls("flow_id")
        by_category, by_signature = (cells.by_distinct(alerts[name], family_of) for name in ("category", "signature"))
        return alerts.select(
            "flow_id",
            pl.col("severity").fill_null(255),
            family=pl.when(by_category != "other").then(by_category).otherwise(by_signature),
            attack_name="signature",
        )

    def _labelled(self, flows: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
        ids = records.select("flow_id", "alerted")
        found = ids.join(self._alerts, on="flow_id", how="left", maintain_order="left")
        self._alerts = self._alerts.join(ids, on="flow_id", how="anti", maintain_order="left")
        alerted = pl.col("alerted").fill_null(False) | pl.col("severity").is_not_null()
        weight = pl.col("severity").replace_strict(ALERT_WEIGHTS, default=LEAST_ALERT_WEIGHT, return_dtype=pl.Float32)
        labels = found.select(
            "family",
            "attack_name",
            label=pl.when(alerted).then(pl.lit("attack")).otherwise(pl.lit("benign")),
            label_weight=pl.when(alerted).then(weight).otherwise(UNFLAGGED_WEIGHT).cast(pl.Float32),
        )
        return flows.with_columns(labels.get_columns())


def _events(lines: pl.Series, kind: str) -> pl.Series:
    return lines.filter(lines.str.contains(f'"event_type": ?"{kind}"'))


def _fields(lines: pl.Series, schema: dict[str, pl.DataType], tally: Tally | None = None) -> pl.DataFrame:
    """These fields of each line, side by side whatever object holds them."""
    nested = [name for name, dtype in schema.items() if isinstance(dtype, pl.Struct)]
    empty = pl.DataFrame(schema=schema).unnest(nested)
    for attempt in range(2):
        lines = sound_json(lines, tally or Tally()) if attempt else lines
        try:
            return pl.read_ndjson(join_lines(lines), schema=schema).unnest(nested) if len(lines) else empty
        except pl.exceptions.PolarsError:
            continue
    # Sound JSON, but some value is of another type than Suricata writes: look each field up by itself.
    paths = {name: f"$.{name}" for name in schema if name not in nested}
    paths |= {
        field: f"$.{name}.{field}" for name in nested for field in pl.Series([], dtype=schema[name]).struct.fields
    }
    found = {name: lines.str.json_path_match(paths[name]) for name in empty.columns}
    return pl.DataFrame({name: _as(found[name], dtype) for name, dtype in empty.schema.items()})


def _as(texts: pl.Series, dtype: pl.DataType) -> pl.Series:
    return texts == "true" if dtype == pl.Boolean else cells.count(texts) if dtype == _NUMBER else texts
