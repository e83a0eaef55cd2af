import json

import pytest
from flows.logs import json_lines, load, values

from tocsin.errors import InputError
from tocsin.flows import lines

COUNTS = "src_packets dst_packets src_bytes dst_bytes"
NFDUMP_CSV = """\
ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt,ismc,ra
2024-03-14 10:00:00,2024-03-14 10:00:02,2.000,192.0.2.7,10.0.0.5,443,51000,TCP,...AP.SF,7,4364,0,0,00:00,10.9.9.9
2024-03-14 10:00:00,2024-03-14 10:00:02,2.000,10.0.0.5,192.0.2.7,51000,443,TCP,...AP.SF,8,916,0,0,00:00,10.9.9.9
2024-03-14 10:00:05,2024-03-14 10:00:05,0.000,10.0.0.5,192.0.2.7,0,771,ICMP,........,1,56,0,0,00:00,10.9.9.9
Summary
flows,bytes,packets,avg_bps,avg_pps,avg_bpp
3,5336,16,8537,3,333
"""


def event(kind, flow_id, **fields):
    ends = {"src_ip": "10.0.0.5", "src_port": 51000, "dest_ip": "192.0.2.7", "dest_port": 443, "proto": "TCP"}
    flow = {"pkts_toserver": 8, "pkts_toclient": 7, "bytes_toserver": 1028, "bytes_toclient": 4462}
    flow |= {"start": "2024-03-14T06:00:00.000000-0400", "end": "2024-03-14T06:00:02.000000-0400"}
    flow |= {"alerted": fields.pop("alerted", False)}
    head = {"timestamp": "2024-03-14T06:01:00.000000-0400", "flow_id": flow_id, "event_type": kind}
    tcp = {"tcp_flags_ts": "1b", "tcp_flags_tc": "13"}
    return head | ends | {"app_proto": "tls", "flow": flow, "tcp": tcp} | fields


def alert(flow_id, severity, signature):
    return event("alert", flow_id, alert={"severity": severity, "signature": signature, "category": "Misc activity"})


def test_suricata_flows_are_counted_once_and_in_ip_bytes(tmp_path):
    log = [event("netflow", 1), event("flow", 1), event("flow", 2, vlan=[7]), event("stats", 0)]
    flows, tally = load(tmp_path, json_lines(log))
    assert values(flows, COUNTS) == [(8, 7, 916, 4364), (8, 7, 916 - 32, 4364 - 28)]
    assert values(flows, "duration src_flags dst_flags state service")[0] == (2, 0x1B, 0x13, "SF", "ssl")
    assert (flows["start"][0].hour, tally.records) == (10, 2)
    assert load(tmp_path, json.dumps(log, indent=1))[0].equals(flows)


@pytest.mark.parametrize("chunk_bytes", [100, 1 << 20])
def test_suricata_alerts_are_weak_labels(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    alerts = [alert(1, 3, "Odd header"), alert(1, 1, "SCAN of many ports"), alert(1, 2, "Odd size")]
    flows, _ = load(tmp_path, json_lines([*alerts, event("flow", 2), event("flow", 1), event("flow", 3, alerted=True)]))
    assert values(flows, "label family attack_name label_weight") == [
        ("benign", None, None, 0.25),
        ("attack", "scan", "SCAN of many ports", 0.5),
        ("attack", None, None, pytest.approx(0.1)),
    ]


def test_damaged_suricata_events_leave_their_neighbours(tmp_path):
    good = json_lines([event("flow", 1)])
    flows, tally = load(tmp_path, good + good[:90] + good + json_lines([event("flow", 2, tcp=5)]) + good + good[:50])
    assert (values(flows, "src_bytes src_flags"), tally.damaged) == ([(916, 27), (916, None), (916, 27)], 2)


def test_suricata_without_flow_events_says_what_to_enable(tmp_path):
    with pytest.raises(InputError, match="add `flow`"):
        load(tmp_path, json_lines([event("netflow", 1)]))


def test_nfdump_csv(tmp_path):
    flows, tally = load(tmp_path, NFDUMP_CSV)
    assert values(flows, f"src_port dst_port {COUNTS} state") == [
        (51000, 443, 8, 7, 916, 4364, "SF"),
        (3, 3, 1, 0, 56, 0, "OTH"),
    ]
    assert (tally.records, tally.skipped) == (3, {})
    assert values(load(tmp_path, NFDUMP_CSV, sampling=100)[0], COUNTS)[0] == (800, 700, 91600, 436400)


def test_nfdump_json_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 100)
    base = {"first": "2024-03-14T10:00:00.000", "last": "2024-03-14T10:00:01.500", "in_packets": 2, "in_bytes": 200}
    base |= {"proto": 17, "src_port": 5000, "dst_port": 53, "label": "dns filter"}
    four = base | {"src4_addr": "10.0.0.5", "dst4_addr": "10.0.0.1", "sampled": 0}
    six = base | {"src6_addr": "2001:db8::5", "dst6_addr": "2001:db8::1", "sampled": 1}
    flows, _ = load(tmp_path, json.dumps([four, six], indent="\t"), sampling=10)
    expected = [("10.0.0.5", 1.5, 20, None), ("2001:db8::5", 1.5, 2, None)]
    assert values(flows, "src_addr duration src_packets label") == expected


def test_nfcapd_gets_the_command_that_converts_it(tmp_path):
    with pytest.raises(InputError, match=r"nfdump -r .*input.* -o json"):
        load(tmp_path, b"\x0c\xa5\x02\x00" + bytes(100))


def test_argus(tmp_path):
    log = """\
StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label
2024/03/14 10:00:00.000000,2.0,tcp,10.0.0.5,51000,   ->,192.0.2.7,443,FSPA_FSPA,15,5490,1028,flow=From-Botnet-V1
2024/03/14 10:00:01.000000,0.0,arp,10.0.0.5,,  who,10.0.0.1,,INT,1,60,60,flow=Background
2024/03/14 10:00:02.000000,0.0,icmp,10.0.0.5,0x0103,   ->,10.0.0.1,0x0000,URH,2,140,140,flow=Background
"""
    flows, tally = load(tmp_path, log)
    assert values(flows, f"src_port dst_port {COUNTS} src_flags state label") == [
        (51000, 443, 8, 7, 916, 4364, 27, "SF", "attack"),
        (3, 1, 2, 0, 112, 0, None, "OTH", None),
    ]
    assert (tally.skipped, tally.nulled) == ({"not IP": 1}, {})


def test_aws_with_and_without_a_header(tmp_path):
    log = """\
2 111122223333 eni-1 192.0.2.7 10.0.0.5 443 51000 6 7 4364 1710410400 1710410460 ACCEPT OK
2 111122223333 eni-1 10.0.0.5 192.0.2.7  51000 443 6 8 916 1710410400 1710410460 ACCEPT OK
2 111122223333 eni-1 - - - - - - - 1710410400 1710410460 - NODATA
"""
    header = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action"
    for text in (log, f"{header} log-status\n{log}"):
        flows, tally = load(tmp_path, text)
        assert values(flows, f"src_addr duration {COUNTS}") == [("10.0.0.5", 60, 8, 7, 916, 4364)]
        assert (tally.records, tally.skipped.total(), tally.damaged) == (3, 1, 0)
    with pytest.raises(InputError, match="lacks packets, bytes"):
        load(tmp_path, "interface-id srcaddr dstaddr\neni-1 10.0.0.5 192.0.2.7\n")
