import socket
from contextlib import closing

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tocsin.errors import TocsinError
from tocsin.flows.live import Follower
from tocsin.site.metrics import serving
from tocsin.site.sensors import is_watching
from tocsin.site.settings import Address
from tocsin.site.watch import Watcher
from tocsin.synthetic import traffic, write_zeek


@pytest.fixture
def address():
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        return Address(*free.getsockname())


def scrape(address):
    text = requests.get(f"http://{address.host}:{address.port}/metrics", timeout=10).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("tocsin_"), *sample.labels.values()): sample.value for sample in samples}


def test_metrics_count_what_was_read_and_carry_on_after_a_restart(home, tmp_path, address, model, clock):
    log = tmp_path / 'a "quoted"\nconn.log'
    write_zeek(traffic(3000, seed=5, attack_share=0.2), log, labelled=False)
    last = [line for line in log.read_text().splitlines() if line[0] != "#"][-1]
    (home.path / "settings.toml").write_text(
        f'[watch]\nmetrics = {address.port}\n[outputs.siem]\ntype = "file"\npath = "no/such/folder"\n'
    )
    model_id = home.models.offer(model)
    for more in ("", "torn\n" + "soon\t" + last.partition("\t")[2] + "\n"):
        with log.open("a") as file:
            file.write(more)
        with Watcher(home, [Follower(log)]) as watcher:
            watcher.step()
            found = scrape(address)
    sensor = str(log)
    assert (found["records_total", sensor], found["flows_total", sensor]) == (3002, 3001)
    assert found["skipped_records_total", "wrong number of fields", sensor] == 1
    assert found["unreadable_cells_total", "start", sensor] == 1
    assert found["last_poll_timestamp_seconds", sensor] == found["last_flow_timestamp_seconds", sensor] == clock.now
    assert sum(count for key, count in found.items() if key[0] == "incidents") == home.incidents.count() > 0
    assert found["unsent_incidents", "siem"] >= home.incidents.count()
    assert (found["model_info", model_id, "shadow"], found["threshold_risk",], found["store_readable",]) == (1, 0.5, 1)


def test_a_store_that_cannot_be_read_is_a_metric(tmp_path, address):
    with serving(tmp_path / "gone", address):
        assert scrape(address)["store_readable",] == 0
    assert not (tmp_path / "gone").exists()


def test_a_port_in_use_is_named(home, address):
    with serving(home.path, address), pytest.raises(TocsinError, match=f"{address.port}: Address already in use"):
        serving(home.path, address).__enter__()


def test_whether_anything_is_watching(home, script, clock):
    assert not is_watching(home.store)
    with Watcher(home, [script]) as watcher:
        watcher.step()
        assert is_watching(home.store)
        clock.now += 61
        assert not is_watching(home.store)
        watcher.stop()
        watcher.run()
    assert not is_watching(home.store)
