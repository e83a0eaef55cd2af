"""Prometheus metrics. They are read from the store at each scrape, so they cost `watch` nothing between scrapes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tocsin.errors import TocsinError
from tocsin.site.engine import saved_threshold
from tocsin.site.home import Home
from tocsin.site.sensors import sensor_health
from tocsin.site.settings import Address

_Samples = dict[tuple[str, ...], float]


class SiteCollector(Collector):
    def __init__(self, path: Path) -> None:
        self._path = path

    def collect(self) -> Iterator[Metric]:
        try:
            metrics, readable = list(self._from_store()), 1
        except TocsinError:
            metrics, readable = [], 0
        yield _metric("store_readable", "Whether the store could be read for this scrape.", [], {(): readable})
        yield from metrics

    def _from_store(self) -> Iterator[Metric]:
        with Home(self._path, create=False) as home:
            threshold = saved_threshold(home)
            sensors, backlog = sensor_health(home.store), home.outbox.backlog()
            models: _Samples = {(held.id, held.stage): 1 for held in home.models.held()}
            incidents: Counter[tuple[str, ...]] = Counter()
            for status, severity, _, count in home.incidents.counts():
                incidents[status, severity] += count
            drift = home.store.value("SELECT count(*) FROM actions WHERE kind = 'drift'")
        for field, name, meaning in (
            ("records", "records_total", "Records read."),
            ("flows", "flows_total", "Flows scored."),
            ("heard", "last_flow_timestamp_seconds", "When the sensor last gave a flow."),
            ("asked", "last_poll_timestamp_seconds", "When the sensor was last asked for flows."),
            ("lag", "lag_seconds", "From the end of the newest flow until it was read."),
        ):
            values = {(sensor,): getattr(health, field) for sensor, health in sensors.items()}
            yield _metric(name, meaning, ["sensor"], {key: value for key, value in values.items() if value is not None})
        for field, name, meaning, label in (
            ("skipped", "skipped_records_total", "Records skipped or dropped.", "cause"),
            ("nulled", "unreadable_cells_total", "Cells left empty because they could not be read.", "column"),
        ):
            counts: _Samples = {
                (sensor, key): count
                for sensor, health in sensors.items()
                for key, count in getattr(health, field).items()
            }
            yield _metric(name, meaning, ["sensor", label], counts)
        yield _metric("incidents", "Incidents in the store.", ["status", "severity"], dict(incidents))
        waiting: _Samples = {(output,): queue.waiting for output, queue in backlog.items()}
        yield _metric("unsent_incidents", "Incidents that wait for an output.", ["output"], waiting)
        yield _metric("model_info", "The models held, and their stages.", ["id", "stage"], models)
        yield _metric("drift_reports_total", "Signs of drift reported.", [], {(): drift})
        if threshold:
            yield _metric("threshold_risk", "Flows above this risk are flagged.", [], {(): threshold.risk})
        if threshold and threshold.alerts_per_day is not None:
            expected: _Samples = {(): threshold.alerts_per_day}
            yield _metric("expected_daily_incidents", "New incidents a day at that threshold.", [], expected)


def _metric(name: str, meaning: str, labels: list[str], samples: _Samples) -> Metric:
    metric = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"tocsin_{name}", meaning, labels=labels
    )
    for values, value in samples.items():
        metric.add_metric(values, value)
    return metric


@contextmanager
def serving(path: Path, address: Address) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(SiteCollector(path))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise TocsinError(f"cannot serve metrics on {address.host}:{address.port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
