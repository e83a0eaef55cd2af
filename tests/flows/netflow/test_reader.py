import gzip
import json

import pytest
from flows.exports import BASIC, basic, data, message, template, v5, whole
from flows.packets import CLIENT, SERVER, ip, pcap, udp, udp_segment

from tocsin.errors import InputError
from tocsin.flows import ReadOptions, Tally, read
from tocsin.flows.netflow import reader
from tocsin.flows.netflow.decoder import DAMAGED_MESSAGE, NO_TEMPLATE, Decoder

every_version = pytest.mark.parametrize("version", [5, 9, 10])
NETFLOW = ReadOptions(format="netflow")


def one(version, port):
    return v5(basic(port)) if version == 5 else whole(version, BASIC, basic(port))


def ports(path, content, options=None):
    path.write_bytes(content)
    tally = Tally()
    return read(path, options, tally)["src_port"].to_list(), tally.skipped


@every_version
def test_messages_back_to_back_across_chunks(tmp_path, monkeypatch, version):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 100_001)
    content = b"".join(one(version, port) for port in range(5000))
    assert ports(tmp_path / "export", gzip.compress(content, 1)) == (list(range(5000)), {})


@every_version
@pytest.mark.parametrize("at", [0, 2, 20])
def test_a_damaged_message_costs_no_neighbour(tmp_path, version, at):
    messages = [bytearray(one(version, port)) for port in range(5)]
    at = {5: at % 20, 9: 22 if at else 0, 10: min(at, 18)}[version]
    messages[2][at : at + 2] = b"\xff\xff"
    kept, skipped = ports(tmp_path / "export", b"".join(messages))
    assert ([port for port in kept if port != 2], skipped) == ([0, 1, 3, 4], {DAMAGED_MESSAGE: 1})


def test_a_file_with_much_damage_is_refused_and_the_first_is_shown(tmp_path):
    with pytest.raises(InputError, match=r"200 of 400 records are damaged\. The first, .* starting 6a756e6b"):
        ports(tmp_path / "export", b"".join(one(10, port) + b"junk" for port in range(200)))


def test_a_folder_is_one_exporter_and_its_directions_are_joined(tmp_path):
    answer = ["198.51.100.2", "192.0.2.1", 53, 40000, 17, 2, 500]
    files = {
        "a/1": data(BASIC, basic()),
        "a/2": template(9, BASIC),
        "a/10": data(BASIC, answer),
        "b/1": data(BASIC, answer),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(message(9, content))
    tally = Tally()
    assert read(tmp_path, tally=tally).select("src_bytes", "dst_bytes").rows() == [(300, 500)]
    assert (tally.records, tally.skipped) == (2, {NO_TEMPLATE: 1})


def test_exports_inside_a_capture_among_other_traffic(tmp_path):
    large = udp_segment(1, 2055, whole(10, BASIC, *map(basic, range(100))))
    packets = [ip(CLIENT, SERVER, 17, large[at : at + 1480], fragment=(1, at, at == 0)) for at in (0, 1480)]
    queries = [
        udp(dst_port=53, payload=bytes([0, number, 1, 0, 0, 1]) + bytes(6) + b"\x07example\x03com\0\0\x01\0\x01")
        for number in (5, 9, 10)
    ]
    packets += [*queries, udp(src="192.0.2.9", payload=one(5, 100))]
    assert ports(tmp_path / "capture", pcap(packets), NETFLOW) == (list(range(101)), {})


def test_what_holds_no_export_says_so(tmp_path):
    with pytest.raises(InputError, match="neither NetFlow"):
        ports(tmp_path / "export", b"words", NETFLOW)
    with pytest.raises(InputError, match="hold no export"):
        ports(tmp_path / "export", pcap([udp()]), NETFLOW)


def vendor_samples(samples):
    for path in sorted((samples / "formats").glob("[ni][ep][tf][fi]*/**/*expected.json")):
        expected = json.loads(path.read_text())["tshark"]
        if path.name == "expected.json":
            yield path.parent, expected
        else:
            yield next(p for p in path.parent.glob(path.name.replace("expected.json", "*")) if p != path), expected


def test_real_exports_give_their_records(samples, tocsin, tmp_path):
    found = list(vendor_samples(samples))
    assert len(found) >= 36
    for path, expected in found:
        result = tocsin("flows", path, "--format", "netflow", "-o", tmp_path / "out.parquet", "--json")
        if not expected["records_with_addresses"]:
            assert "no flows" in result.err, path
            continue
        counts = json.loads(result.out)
        # tshark stops after the first of H3C's records; the exporter's own header says 16.
        assert counts["records"] == (16 if path.name == "h3c" else expected["records_with_addresses"]), path
        assert not any("damaged" in cause for cause in counts["skipped"]), path


def test_real_exports_agree_with_tshark_on_their_first_record(samples):
    for path, expected in vendor_samples(samples):
        if path.is_dir() and (first := expected["first"]):
            decoder = Decoder(Tally())
            for file in sorted(path.glob("*.dat")):
                decoder.add(file.read_bytes(), "exporter")
            record = next(decoder.take()).row(0, named=True)
            assert (record["src_addr"], record["dst_addr"]) == (first["src"], first["dst"]), path
            assert record["src_bytes"] == first.get("bytes", first.get("bytes_total")), path
            assert record["src_packets"] == first.get("packets", first.get("packets_total")), path
            if first["proto"] in (6, 17):
                assert (record["src_port"], record["dst_port"]) == (first["sport"], first["dport"]), path


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("netflow-v5/softflowd-wikipedia.pcap", (31, 121, 22_373)),
        ("netflow-v9/softflowd-wikipedia.pcap", (34, 126, 22_896)),
        ("ipfix/softflowd-wikipedia.pcap", (34, 126, 22_896)),
        ("ipfix-file/softflowd-wikipedia.ipfix", (34, 126, 22_896)),
        ("netflow-v5/openvswitch.pcap", (2, 31, 3002 - 31 * 14)),
        ("ipfix/openvswitch.pcap", (5, 31 + 5, 3002 - 31 * 14 + 300)),  # the same, and five IPv6 packets
    ],
)
def test_real_totals(samples, name, totals):
    flows = read(samples / "formats" / name, NETFLOW)
    assert (
        flows.height,
        *(flows[f"src_{unit}"].sum() + flows[f"dst_{unit}"].sum() for unit in ("packets", "bytes")),
    ) == totals


def test_a_capture_of_exports_read_as_packets_names_the_option(tocsin, tmp_path):
    (tmp_path / "exports.pcap").write_bytes(pcap([udp(dst_port=2055, payload=v5(basic()))]))
    assert "--format netflow" in tocsin("flows", tmp_path / "exports.pcap", "-o", tmp_path / "flows.csv").err
