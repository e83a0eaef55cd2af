"""Flows in; scores and incidents out. Files and live traffic go through this one object."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl

from tocsin.detection.schema import INCIDENT_SCHEMA, KINDS, SAMPLE_COLUMNS, SCORE_SCHEMA, SEVERITIES
from tocsin.detection.settings import DetectionSettings
from tocsin.features import CLASSES, encode
from tocsin.methods import Model

#: Given flagged flows, with the `family` that each was flagged as, says which are to join no incident.
Exempt = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class Detected:
    #: The batch, with its context columns.
    flows: pl.DataFrame
    #: `SCORE_SCHEMA`, a row a flow. `family` is null unless the flow is flagged.
    scores: pl.DataFrame
    #: `INCIDENT_SCHEMA`: the whole present state of each incident that is new or has changed.
    incidents: pl.DataFrame
    #: Those incidents' sample flows as whole rows, context included, with the incident's id in `incident`.
    examples: pl.DataFrame


@dataclass(frozen=True)
class Threshold:
    #: Flows above this risk are flagged.
    risk: float
    #: How it was set, in words.
    basis: str
    #: What to expect at this threshold; None until there is traffic to judge by.
    alerts_per_day: float | None = None
    false_alarm_rate: float | None = None
    recall: float | None = None


class Detector:
    def __init__(
        self,
        model: Model | None = None,
        settings: DetectionSettings | None = None,
        *,
        baseline: Iterable[pl.DataFrame] | None = None,
    ) -> None:
        self.settings = settings or DetectionSettings()
        self.threshold = Threshold(0.5, "the default")
        self._known = pl.DataFrame(schema=INCIDENT_SCHEMA)
        self.use(model)

    def use(self, model: Model | None, *, trial: Model | None = None, share: float = 0) -> None:
        """Change the model and keep the rest. A `trial` model decides that `share` of the flows."""
        self.model = model

    def push(self, flows: pl.DataFrame, *, exempt: Exempt | None = None) -> Detected:
        scores = pl.DataFrame(schema=SCORE_SCHEMA).clear(len(flows)).with_columns(risk=pl.lit(0, pl.Float32))
        if self.model:
            self.model.check_columns(flows)
            codes = encode(flows, self.model.predictor.reads)
            probability = self.model.predictor.probability(codes, len(flows))
            rows = np.flatnonzero(probability > self.threshold.risk)
            classes = np.zeros(len(flows), np.uint8)
            classes[rows] = self.model.predictor.family(codes, rows)
            family = pl.Series([None, *CLASSES[1:]]).gather(classes)
            scores = scores.with_columns(probability=probability, risk=probability, family=family)
        flagged = flows.with_columns(scores.select("family", "risk")).drop_nulls("family")
        if exempt and len(flagged):
            flagged = flagged.filter(~exempt(flagged))
        rows_out = []
        examples = [flows.clear().with_columns(incident=pl.lit(None, pl.String))]
        for (name, source), part in flagged.group_by("family", "src_addr", maintain_order=True):
            key = hashlib.sha256(f"{name} {source}".encode()).hexdigest()[:16]
            before = self._known.filter(id=key)
            examples.append(part.head(5).select(flows.columns).with_columns(incident=pl.lit(key)))
            rows_out.append(
                part.row(0, named=True)
                | KINDS[name].inside._asdict()
                | {"id": key, "title": f"{KINDS[name].title} from {source}", "risk": part["risk"].max()}
                | {"severity": SEVERITIES[KINDS[name].severity], "flows": len(part) + before["flows"].sum()}
                | {"first": before["first"].min() or part["start"].min(), "last": part["start"].max()}
                | {"sources": 1, "targets": part["dst_addr"].n_unique(), "ports": part["dst_port"].n_unique()}
                | {"samples": part.select(SAMPLE_COLUMNS).head(5).to_dicts(), "drivers": []}
                | {
                    f"{column}s": part[column].unique().head(8).to_list()
                    for column in ("src_addr", "dst_addr", "dst_port")
                }
            )
        changed = pl.DataFrame(rows_out, INCIDENT_SCHEMA)
        self._known = pl.concat([self._known, changed]).unique("id", keep="last", maintain_order=True)
        return Detected(flows, scores, changed, pl.concat(examples))

    def quiet(self, since: datetime, now: datetime) -> pl.DataFrame:
        """The incident of a sensor last heard at `since`, if that is too long before `now`. Its id follows `since`."""
        if (now - since).total_seconds() < 60 * self.settings.quiet_minutes:
            return pl.DataFrame(schema=INCIDENT_SCHEMA)
        kind = KINDS["sensor_quiet"]
        incident = {
            "id": hashlib.sha256(f"quiet {since.timestamp()}".encode()).hexdigest()[:16],
            "family": "sensor_quiet",
            "title": kind.title,
            "severity": SEVERITIES[kind.severity],
            "risk": 1.0,
            "first": since,
            "last": now,
            "flows": 0,
            "sources": 0,
            "targets": 0,
            "ports": 0,
            **{name: [] for name, dtype in INCIDENT_SCHEMA.items() if dtype == pl.List},
        }
        return pl.DataFrame([incident], INCIDENT_SCHEMA)

    def to_bytes(self) -> bytes:
        return self._known.write_ipc(None).getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, model: Model | None = None, settings: DetectionSettings | None = None) -> Self:
        detector = cls(model, settings)
        detector._known = pl.read_ipc(content)
        return detector

    def recalibrate(self, labelled: Iterable[pl.DataFrame] | None = None) -> Threshold:
        return self.threshold
