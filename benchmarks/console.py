"""Time every page and API call of the console, with a million incidents stored and `watch` writing.

The incidents are copies of those found in a synthetic day, with other hosts, times, risks and statuses. The store takes
about 4 GB; name a folder with --home to keep it for another run.
Approving a block is left out, as it needs a firewall.
"""

import argparse
import itertools
import json
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import requests
from timing import TOCSIN

from tocsin import detect, train
from tocsin.deployment import SiteFolder
from tocsin.detection import SEVERITIES
from tocsin.site import Home
from tocsin.site.ends import DESTINATION, PORT, SOURCE, address_key, port_key
from tocsin.site.sensors import sensor_health
from tocsin.site.tokens import Tokens
from tocsin.synthetic import traffic, write_zeek

GOAL_MS, FLOWS_A_SECOND, DAYS = 200, 2000, 80
STATUSES = {"open": 0.6, "investigating": 0.002, "closed": 0.398}
#: From the commonest to those that match nothing, and so must look at everything.
SEARCHES = (
    *(
        "",
        "scan",
        "critical",
        "inbound",
        "since:1h",
        "10.1.0.1",
        "10.1.9.200",
        "10.1.0.0/16",
        "203.0.113.9",
        "port:443",
    ),
    *("owner:ada", "owner:nobody", "verdict:attack", "status:all", "status:closed flood", "web_attack", "external"),
    *("1:LQU9qZlK%2BB5F3KDmev6m5PMibrg=", "brute force", "printer", "10.1.0.1 10.1.9.200"),
    *(
        "10.1.0.1 port:443 high",
        "10.1.0.1 dst:198.18.0.0/20",
        "10.1.0.0/20 external",
        "critical inbound since:30d",
        "until:2001-01-01",
    ),
)
PAGES = ("/allow", "/blocks", "/blocks?state=proposed", "/detector", "/sensors", "/federation", "/actions")
PREVIEWS = ("source=10.1.9.200", "source=10.1.0.0/16", "family=scan", "port=443&family=flood")


def fill(home, count):
    """Write the rows in bulk, which is many times quicker than `Incidents.record`."""
    model = train([traffic(10_000, seed=0)]).model
    home.models.adopt(home.models.offer(model, who="benchmark"), who="benchmark")
    found = detect(traffic(30_000, seed=0, day=1), model)
    home.incidents.record(found)
    store, rng, now = home.store, random.Random(0), time.time()
    bodies = dict(map(tuple, store.rows("SELECT id, body FROM incidents JOIN details ON incident = n")))
    originals = found.to_dicts()
    hosts = [(text, address_key(text)) for text in (f"10.1.{host // 250}.{host % 250 + 1}" for host in range(5000))]
    targets = [address_key(f"198.18.{host // 250}.{host % 250 + 1}") for host in range(50_000)]
    store.run("PRAGMA synchronous = OFF")
    store.run("PRAGMA journal_mode = OFF")
    store.run("PRAGMA cache_size = -500000")
    for first in range(len(found) + 1, count + 1, 50_000):
        numbers = range(first, min(first + 50_000, count + 1))
        rows = defaultdict(list)
        for number, status in zip(numbers, rng.choices(list(STATUSES), STATUSES.values(), k=len(numbers)), strict=True):
            like, name = originals[number % len(originals)], f"{rng.getrandbits(64):016x}"
            host, key = hosts[int(len(hosts) * rng.random() ** 3)]  # a few hosts are in very many incidents
            owner = "ada" if status == "investigating" else None
            verdict = rng.choice(["attack", "benign"]) if status == "closed" and rng.random() < 0.1 else None
            seen, risk = now - DAYS * 86_400 * (1 - number / count), round(rng.uniform(0.5, 1), 2)
            kind = like["family"], SEVERITIES.index(like["severity"]), like["direction"]
            rows["incidents"].append((number, name, *kind, risk, seen, status, owner, verdict))
            rows["details"].append(
                (number, bodies[like["id"]].replace(like["id"], name).replace(like["src_addr"], host))
            )
            rows["ends"] += [(number, SOURCE, key), (number, PORT, port_key(like["dst_port"] or 0))]
            rows["ends"] += [(number, DESTINATION, target) for target in rng.sample(targets, min(like["targets"], 3))]
        with store.writing():
            store.run_many(
                "INSERT INTO incidents (n, id, family, severity, direction, risk, seen, status, owner, verdict, "
                "listed, updated, triaged, revision) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 7, ?7, ?7, 0)",
                rows["incidents"],
            )
            store.run_many("INSERT INTO details VALUES (?, ?)", rows["details"])
            store.run_many("INSERT INTO ends VALUES (?, ?, ?)", rows["ends"])
    store.run("INSERT INTO decisions SELECT n, iif(n % 100, 'review', 'escalate'), '[]' FROM incidents")
    store.run(
        "INSERT INTO blocks (incident, address, state, proposed) "
        "SELECT id, '198.18.0.1', 'proposed', seen FROM incidents WHERE n % 20 = 0"
    )
    site = SiteFolder(home.path)
    site.prepare()
    for message in range(1000):
        sent = {"run": str(message // 200), "step": "grow", "values": 2500, "mu": 0.01, "masked": True, "sites": ["a"]}
        site.record_sent("answer", b"sums", **sent)
    store.save("responder", {"place": json.dumps([None, 1, 0]).encode()})


@contextmanager
def running(*arguments):
    process = subprocess.Popen([*TOCSIN, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
        assert process.poll() is None, f"tocsin {arguments[0]} ended"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def sensor(log):
    """A Zeek log that grows."""
    write_zeek(traffic(200_000, seed=0, day=2), log, labelled=False)
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(line for line in lines[:20] if line.startswith("#")))
    flows, stop = itertools.cycle(line for line in lines if not line.startswith("#")), threading.Event()

    def write():
        with log.open("a") as file:
            while not stop.wait(0.1):
                file.writelines(itertools.islice(flows, FLOWS_A_SECOND // 10))
                file.flush()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def calls(home, number):
    """One round: each call's name, path and JSON body, which is None for a read."""
    ids = [row[0] for row in home.store.rows("SELECT id FROM incidents WHERE n > ? LIMIT 50", [50 * number])]
    reads = {f"/incidents?q={text}": None for text in SEARCHES} | dict.fromkeys(PAGES)
    reads |= dict.fromkeys(f"/allow/preview?{scope}" for scope in PREVIEWS)
    reads |= dict.fromkeys(("/incidents?order=time", "/incidents?offset=5000"))
    reads["/incidents/ID"] = f"/incidents/{ids[0]}"
    for name, path in reads.items():
        yield name, path or name, None
        if "?q=" not in name or name.endswith(("=", "scan", "10.1.0.1")):  # a search costs the same either way
            yield f"/api{name}", f"/api{path or name}", None
    yield "export of a host's incidents", "/api/incidents/export?q=10.1.9.200", None
    yield "a verdict", f"/api/incidents/{ids[0]}", {"verdict": "attack", "note": "seen"}
    yield "close 50", "/api/incidents/triage", {"ids": ids, "status": "closed"}
    yield "undo that", f"/api/actions/{latest(home, 'triage')}/undo", {}
    yield (
        "close every match of a host",
        f"/api/incidents/triage?q=10.1.12.{number + 1}",
        {"all": True, "status": "closed"},
    )
    yield "allow a host", "/api/allow", {"source": f"10.1.14.{number + 1}", "reason": "a backup"}
    yield "remove that entry", f"/api/allow/{home.store.value('SELECT max(n) FROM allowed')}/remove", {}
    yield "decline a block", f"/api/blocks/{home.responses.blocks(states=['proposed'], limit=1)[0].number}/undo", {}
    yield "set the threshold", "/api/detector/threshold", {}
    model = home.models.held()[0].id
    yield "roll back", f"/api/models/{model}/rollback", {}
    yield "adopt", f"/api/models/{model}/adopt", {}


def latest(home, kind):
    return home.store.actions(kind, 1)[0]["n"]


def watched_flows(home):
    return sum(health.flows for health in sensor_health(home.store).values())


def measure(home, scratch, rounds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client, times = requests.Session(), defaultdict(list)
    client.trust_env = False
    token = Tokens(home.store).issue("benchmark", "responder", who="benchmark", replace=True)
    client.headers["Authorization"] = f"Bearer {token}"
    with ExitStack() as stack:
        stack.enter_context(sensor(scratch / "conn.log"))
        stack.enter_context(running("console", "--home", home.path, "--port", port))
        stack.enter_context(running("watch", scratch / "conn.log", "--home", home.path))
        before = watched_flows(home)
        deadline = time.monotonic() + 300
        while watched_flows(home) < before + 5 * FLOWS_A_SECOND:
            assert time.monotonic() < deadline, "watch reads nothing"
            time.sleep(0.5)
        before, started = watched_flows(home), time.perf_counter()
        for number in range(rounds + 1):
            for name, path, body in calls(home, number):
                began = time.perf_counter()
                reply = client.request("GET" if body is None else "POST", f"http://127.0.0.1:{port}{path}", json=body)
                if number:  # the first round loads libraries and compiles templates
                    times[name].append(1000 * (time.perf_counter() - began))
                assert reply.ok, (path, reply.text)
        rate = (watched_flows(home) - before) / (time.perf_counter() - started)
    return times, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--incidents", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--home", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.home or Path(folder, "home")
        if not path.exists():
            with Home(path) as home:
                fill(home, options.incidents)
        with Home(path) as home:
            times, rate = measure(home, Path(folder), options.rounds)
            print(f"{home.incidents.count():,} incidents; watch took {rate:,.0f} flows a second meanwhile")
    slow = {name: np.percentile(own, 95) for name, own in times.items()}
    print(f"{'':56}{'median':>8}{'95th':>8}  ms")
    for name in sorted(slow, key=slow.get):
        print(f"{name:56}{np.median(times[name]):8.0f}{slow[name]:8.0f}{'  over' * bool(slow[name] > GOAL_MS)}")
    within = sum(value <= GOAL_MS for value in slow.values())
    print(f"{within} of {len(slow)} calls answer within {GOAL_MS} ms at the 95th percentile")


if __name__ == "__main__":
    main()
