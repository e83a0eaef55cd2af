"""Real files, against what their publishers and other tools say of them."""

import json

import pytest
from flows.logs import values

from tocsin.flows import COLUMNS, ReadOptions, Tally, read, with_community_id

IP_FACTS = "src_addr src_port dst_addr dst_port protocol src_packets dst_packets src_bytes dst_bytes"
TCP_FACTS = "src_flags dst_flags state"
WIKIPEDIA = {
    "zeek-tsv/zeek-3.2-leading-columns.conn.log": TCP_FACTS,
    "zeek-tsv/zeek-3.2-underscore-names.conn.log": TCP_FACTS,
    "zeek-tsv/zeek-3.2-renamed-fields.conn.log": TCP_FACTS,
    "zeek-tsv/rotated/2011-03-18": TCP_FACTS,
    "zeek-json/derived-epoch-wikipedia.conn.json": f"{TCP_FACTS} start",
    "zeek-json/derived-iso-wikipedia.conn.json.gz": f"{TCP_FACTS} start",
    "suricata-eve/wikipedia.eve.json": "state start",
    "nfdump/wikipedia.csv": TCP_FACTS,
    "nfdump/wikipedia.json": TCP_FACTS,
    "argus/wikipedia.binetflow": "start",
    "pcap/ethernet-wikipedia.pcap": "state start",
    "ipfix-file/softflowd-wikipedia.ipfix": "state",
    "ipfix/softflowd-wikipedia.pcap": "state",
    "netflow-v9/softflowd-wikipedia.pcap": "state",
}
# Attacks, benign flows and unlabelled flows.
LABELS = {
    "nsl-kdd/KDDTest+.txt.gz": (12833, 9711, 0),
    "kddcup99/corrected.gz": (250436, 60593, 0),
    "unsw-nb15": (45332, 37000, 0),
    "unsw-nb15-raw49": (1572, 18429, 0),
    "ton-iot": (161043, 50000, 0),
    "nf-unsw-nb15-v2": (2852, 68857, 0),
    "cicids2017-improved": (38419, 5000, 0),
    "cicids2017-mlcve": (5971, 13998, 0),
    "cicids2018": (140, 40, 0),
    "cicddos2019": (12559, 1180, 0),
    "iot23": (29492, 13754, 0),
    "stratosphere-zeek": (11769, 8119, 1162),
}


@pytest.fixture(scope="module")
def wikipedia(samples):
    return read(samples / "formats/zeek-tsv/zeek-3.2-mac-columns.conn.log")


@pytest.mark.parametrize("name", WIKIPEDIA)
def test_one_capture_gives_the_same_flows_through_every_sensor(samples, wikipedia, name):
    options = ReadOptions(format="netflow" if "softflowd" in name else None)
    flows, facts = read(samples / "formats" / name, options), f"{IP_FACTS} {WIKIPEDIA[name]}"
    assert flows.height == 34
    assert (flows["src_packets"] + flows["dst_packets"]).sum() == 126
    assert (flows["src_bytes"] + flows["dst_bytes"]).sum() == 22896
    assert set(values(flows, facts)) == set(values(wikipedia, facts))


def test_suricata_gives_its_own_community_ids_and_its_alert(samples):
    path = samples / "formats/suricata-eve/wikipedia.eve.json"
    flows = with_community_id(read(path))
    events = [json.loads(line) for line in path.read_text().splitlines()]
    theirs = [event["community_id"] for event in events if event["event_type"] == "flow"]
    assert flows["community_id"].to_list() == theirs
    assert flows["label"].to_list().count("attack") == 1


def test_every_zeek_sample_has_its_expected_records(samples):
    logs = sorted((samples / "formats/zeek-tsv").glob("*.conn.log"))
    assert logs
    for log in logs:
        expected = json.loads(log.with_name(log.name.replace("conn.log", "expected.json")).read_text())
        tally = Tally()
        assert read(log, tally=tally)["start"][0].timestamp() == float(expected["first"]["ts"])
        assert tally == Tally(records=expected["records"], flows=expected["records"])


@pytest.mark.parametrize("name", LABELS)
def test_data_sets_read_with_their_labels(samples, name):
    flows = read(samples / "data" / name)
    labels = flows["label"]
    assert ((labels == "attack").sum(), (labels == "benign").sum(), labels.null_count()) == LABELS[name]
    assert flows["family"].is_not_null().equals(labels.eq_missing("attack"))
    others = set(flows.columns) - set(COLUMNS)
    assert not [name for name in others if name == "type" or any(w in name for w in ("label", "attack", "categ"))]


def test_releases_agree_on_names(samples):
    def names(folder):
        return set(read(samples / "data" / folder).columns)

    assert names("cicids2017-mlcve") == names("cicids2018")
    assert names("unsw-nb15") - names("unsw-nb15-raw49") == {"id", "rate"}
