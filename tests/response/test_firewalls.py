"""Real Open vSwitch and real nftables, with real traffic between hosts in namespaces that the tests make."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import pytest
from incident_frames import incident
from namespaces import Host
from system import need

from tocsin.response.enforcers import Nftables, OpenFlow
from tocsin.site import Home

POLICY = """
critical = ["{critical}"]
segments.lab.networks = "10.9.0.0/16"
"""
SETTINGS = """
zero_trust.policy = "policy.toml"

[response]
enforce = true
block_minutes = 0.08
verified_networks = ["10.9.0.0/16"]
"""


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


@pytest.fixture
def stack():
    need("unshare", "nsenter", "ip", "ethtool", root=True)
    with ExitStack() as opened:
        yield opened


def hosts_around(middle, stack, addresses):
    hosts = [Host(stack) for _ in addresses]
    for number, (host, address) in enumerate(zip(hosts, addresses, strict=True)):
        host.plug(middle, f"port{number}", f"{address}/24")
        host.address = address
    return hosts


@pytest.fixture
def switched(stack):
    """Three hosts on a bridge that exports IPFIX. The switch keeps its files in a folder of its own."""
    need("ovsdb-tool", "ovsdb-server", "ovs-vswitchd", "ovs-vsctl", "ovs-ofctl")
    folder = stack.enter_context(tempfile.TemporaryDirectory())  # short enough for a socket's path
    env = os.environ | {f"OVS_{name}DIR": folder for name in ("RUN", "DB", "LOG", "SYSCONF")}
    switch, database = Host(stack), f"unix:{folder}/db.sock"
    switch.run(f"ovsdb-tool create {folder}/conf.db", env=env)
    switch.start("ovsdb-server", f"{folder}/conf.db", f"--remote=p{database}", "-vconsole:err", env=env)
    eventually(Path(folder, "db.sock").exists)
    switch.start("ovs-vswitchd", database, "--disable-system", "-vconsole:err", env=env)
    control = f"ovs-vsctl --db={database} --timeout=60"
    switch.run(f"{control} add-br br0 -- set bridge br0 datapath_type=netdev", env=env)
    hosts = hosts_around(switch, stack, ["10.9.0.11", "10.9.0.12", "10.9.0.13"])
    switch.run(control + "".join(f" -- add-port br0 port{number}" for number in range(3)), env=env)
    ipfix = '--id=@i create IPFIX targets="127.0.0.1:4739" sampling=1 cache_active_timeout=1 cache_max_flows=5000'
    return SimpleNamespace(
        middle=switch,
        hosts=hosts,
        env=env,
        sources=["--listen", "4739"],
        firewall='[[response.openflow]]\nbridge = "br0"',
        export=lambda: switch.run(f"{control} -- set bridge br0 ipfix=@i -- {ipfix}", env=env),
        rules=lambda: switch.run("ovs-ofctl dump-flows br0", env=env),
    )


@pytest.fixture
def routed(stack):
    """Three hosts around a router, which captures on the first one's link."""
    need("nft")
    router = Host(stack)
    router.run("sh -c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    hosts = hosts_around(router, stack, ["10.9.0.11", "10.9.1.12", "10.9.2.13"])
    for number, host in enumerate(hosts):
        router.run(f"ip address add 10.9.{number}.1/24 dev port{number}")
        host.run(f"ip route add default via 10.9.{number}.1")
    return SimpleNamespace(
        middle=router,
        hosts=hosts,
        env=None,
        sources=["--interface", "port0"],
        firewall="[response.nftables]",
        export=lambda: None,
        rules=lambda: router.run("nft list ruleset"),
    )


@pytest.mark.parametrize("kind", ["switched", "routed"])
def test_a_scanner_is_blocked_for_a_time_and_a_critical_asset_is_escalated(kind, request, stack, tmp_path):
    network = request.getfixturevalue(kind)
    target, scanner, critical = network.hosts
    (tmp_path / "policy.toml").write_text(POLICY.format(critical=critical.address))
    (tmp_path / "settings.toml").write_text(SETTINGS + network.firewall)
    command = sys.executable, "-m", "tocsin", "watch", "--home", tmp_path, *network.sources
    watch = network.middle.start(*command, env=network.env, stderr=subprocess.PIPE, text=True)
    assert "Watching" in watch.stderr.readline()
    network.export()
    home = stack.enter_context(Home(tmp_path))
    eventually(lambda: scanner.reaches(target.address) and critical.reaches(target.address))

    critical.knock(target.address)
    scanner.knock(target.address)
    *_, block = eventually(lambda: home.responses.blocks(states=["active"]))
    assert not scanner.reaches(target.address)
    assert eventually(lambda: critical.reaches(target.address), 5)
    assert (block.address, home.responses.decision(block.incident).action) == (scanner.address, "block")

    (escalated,) = eventually(home.responses.escalated)
    assert "critical_asset" in home.responses.decision(escalated).rules
    assert home.responses.blocks(escalated) == []
    assert critical.address not in network.rules()

    watch.kill()  # the block must expire in the firewall itself
    eventually(lambda: scanner.reaches(target.address), 15)
    assert time.time() >= block.expires - 1
    assert scanner.address not in network.rules()


@pytest.mark.parametrize("kind", ["switched", "routed"])
def test_a_person_approves_and_undoes_a_block_and_other_rules_stay(kind, request, tmp_path):
    network = request.getfixturevalue(kind)
    target, scanner, _ = network.hosts
    if kind == "routed":
        network.middle.run("nft add table inet theirs")
    (tmp_path / "settings.toml").write_text(network.firewall)
    with Home(tmp_path) as home:
        found = incident(src=(scanner.address,), dst=(target.address,))
        home.incidents.record(found)
        judge = home.responses.judge()
        home.responses.record(row := found.row(0, named=True), judge.decide(row))
        judge.close()

    def tocsin(*arguments):
        command = "-m", "tocsin", "response", *arguments, "--home", tmp_path
        return network.middle.run(sys.executable, *command, env=network.env)

    eventually(lambda: scanner.reaches(target.address))
    tocsin("approve", "1")
    assert not scanner.reaches(target.address)
    tocsin("undo", "1")
    eventually(lambda: scanner.reaches(target.address), 5)
    assert ("theirs" if kind == "routed" else "actions=NORMAL") in network.rules()


def test_a_machine_knows_its_own_address_and_its_gateway(routed):
    program = (
        "from tocsin.response.guardrail import Surroundings; from tocsin.response.settings import ResponseSettings;"
        "print([Surroundings(ResponseSettings()).roles(f'10.9.0.{host}') for host in (1, 11, 12)])"
    )
    assert routed.hosts[0].run(sys.executable, "-c", program) == "[['gateway'], ['this_machine'], []]\n"


def test_both_firewalls_take_ipv6(switched):
    need("nft")
    blocks = {ip_address("2001:db8::7"): 65_535, ip_address("192.0.2.7"): 60}
    script = Path(switched.env["OVS_RUNDIR"], "script")
    script.write_text(Nftables().script(blocks))
    switched.middle.run(f"nft -f {script}")
    listed = json.loads(switched.middle.run("nft -j list set inet tocsin blocked6"))["nftables"][1]["set"]
    assert [(each["elem"]["val"], each["elem"]["timeout"]) for each in listed["elem"]] == [("2001:db8::7", 65_535)]
    script.write_text(OpenFlow(bridge="br0").script(blocks))
    switched.middle.run(f"ovs-ofctl --bundle add-flows br0 {script}", env=switched.env)
    assert "ipv6_src=2001:db8::7 actions=drop" in switched.rules()
