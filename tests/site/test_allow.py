from datetime import timedelta
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from incident_frames import NOON, incident

from tocsin.errors import TocsinError
from tocsin.site import Change, Entry, Query
from tocsin.site.allow import first_match


def hidden(home):
    return sorted(int(name, 16) for name in home.incidents.find(Query(status=["allowed"]))["id"])


def test_only_incidents_covered_in_whole_are_hidden(home):
    home.incidents.record(
        pl.concat(
            [
                incident(1, src=["10.0.0.5", "10.0.0.6"]),
                incident(2, src=["10.0.0.5", "10.0.9.9"]),
                incident(3, src=[*(f"10.0.0.{host}" for host in range(8)), "10.0.9.9"]),
                incident(4, ports=[22, 23]),
                incident(5, family="flood"),
                incident(6),
                incident(7),
            ]
        )
    )
    home.triage.apply(Query(ids=[f"{6:016x}"]), Change(verdict="attack"), who="ada")
    home.triage.apply(Query(ids=[f"{7:016x}"]), Change(status="investigating"), who="ada")
    entry = Entry(source="10.0.0.0/24", port=22, family="scan", reason="our scanner")
    preview = home.allow.preview(entry)
    assert (preview.hidden, preview.kept, len(preview.examples), hidden(home)) == (1, 5, 1, [])
    assert home.allow.add(entry, who="ada") == (1, 1)
    assert hidden(home) == [1]


def test_removing_an_entry_opens_what_no_other_covers(home):
    home.incidents.record(pl.concat([incident(1), incident(2, ports=[80])]))
    wide, _ = home.allow.add(Entry(source="10.0.0.5", reason="scanner"), who="ada")
    home.allow.add(Entry(port=22, reason="ssh"), who="ada")
    assert [listed.incidents for listed in home.allow.entries()] == [2, 0]
    assert home.allow.remove(wide, who="bo") == 1
    assert hidden(home) == [1]


def test_a_hidden_incident_that_grows_is_open_again(home):
    home.incidents.record(incident())
    home.allow.add(Entry(port=22, reason="ssh"), who="ada")
    assert home.incidents.record(incident(ports=[22, 445]))
    assert hidden(home) == []


def test_an_entry_ends_when_it_expires(home, clock):
    entry = Entry(port=22, reason="this week's audit", expires=NOON + timedelta(days=7))
    home.allow.add(entry, who="ada")
    with pytest.raises(TocsinError, match="allows that already"):
        home.allow.add(entry, who="ada")
    clock.now += 8 * 86_400
    assert home.allow.active() == {}
    with pytest.raises(TocsinError, match="expired already"):
        home.allow.add(entry, who="ada")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "allow everything"),
        (["--source", "0.0.0.0/0"], "allow everything"),
        (["--source", "10.0.0.5/24"], "the host 10.0.0.5 or the network 10.0.0.0/24"),
        (["--source", "scanner.example.org"], "not an address"),
        (["--source", "010.0.0.1"], "not an address"),
        (["--source", "10.0.0.1", "--destination", "fd00::1"], "IPv4 and an IPv6"),
        (["--port", "70000"], "65535"),
        (["--family", "portscan"], "choose from scan"),
        (["--port", "22", "--expires", "01/02/2030"], "cannot read the time"),
        (["--port", "22", "--reason", " "], "reason"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_reason(tocsin, home, options, reason):
    result = tocsin("allow", "add", "--home", home.path, "--reason", "why", *options)
    assert result.code == 1
    assert reason in result.err
    assert home.allow.entries() == []


@given(st.lists(st.ip_addresses(), min_size=1, max_size=8), st.integers(1, 32))
def test_flows_match_as_the_standard_library_says(addresses, prefix):
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in addresses]
    network = ip_network((addresses[0], prefix), strict=False)
    flows = pl.DataFrame({"src_addr": [*map(str, addresses), None, "a-pseudonym"]}).with_columns(
        dst_addr=pl.lit(None, pl.String), dst_port=22, family=pl.lit("scan")
    )
    entries = {4: Entry(port=23, reason="telnet"), 7: Entry(source=str(network), family="scan", reason="ours")}
    expected = [7 if ip_address(address) in network else None for address in addresses]
    assert first_match(entries, flows).to_list() == [*expected, None, None]
