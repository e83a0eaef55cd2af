"""Prometheus metrics. They are read from the store at each scrape, so they cost `watch` nothing between scrapes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tocsin.errors import TocsinError
from tocsin.site.home import Home
from tocsin.site.sensors import sensor_health
from tocsin.site.settings import Address

_Samples = dict[tuple[str, ...], float]


class SiteCollector(Collector):
    def __init__(self, path: Path) -> None:
        self._path = path

    def collect(self) -> Iterator[Metric]:
        with Home(self._path) as home:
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
            ("lag", "lag_seconds", "From the end of the newest flow until it was read."),
        ):
            values = {(sensor,): getattr(health, field) for sensor, health in sensors.items()}
            yield _metric(name, meaning, ["sensor"], {key: value for key, value in values.items() if value is not None})
        skipped: _Samples = {
            (sensor, cause): count for sensor, health in sensors.items() for cause, count in health.skipped.items()
        }
        yield _metric("skipped_records_total", "Records skipped or dropped.", ["sensor", "cause"], skipped)
        yield _metric("incidents", "Incidents in the store.", ["status", "severity"], dict(incidents))
        waiting: _Samples = {(output,): queue.waiting for output, queue in backlog.items()}
        yield _metric("unsent_incidents", "Incidents that wait for an output.", ["output"], waiting)
        yield _metric("model_info", "The models held, and their stages.", ["id", "stage"], models)
        yield _metric("drift_reports_total", "Signs of drift reported.", [], {(): drift})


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
