"""Small made-up inputs in each text format."""

import json

from tocsin.flows import ReadOptions, Tally, read

ZEEK_FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state "
    "local_orig history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents"
)
ZEEK_ROWS = [
    "1700000000.250000 Ca1 10.0.0.5 51000 192.0.2.7 443 tcp ssl 1.5 500 4000 SF T ShADadFf 8 916 7 4364 (empty)",
    "1700000001.000000 Cb2 2001:db8::5 5353 ff02::fb 5353 udp dns - - - S0 F D 1 90 0 0 (empty)",
    "1700000002.000000 Cc3 10.0.0.6 40000 192.0.2.7 23 tcp - 0.001 0 0 REJ T Sr 1 60 1 40 Ct9",
]
TABLE = """\
Time,Source IP,Destination IP,Dst Port,Proto,Bytes Sent,Risk Score,Zone,Label
2024-03-14 10:00:05,10.0.0.1,10.0.0.9,443,tcp,12345,1.5,office,benign
2024-03-15 14:30:00,10.0.0.2,10.0.0.9,22,tcp,1000,1234.25,lab,scan
"""


def zeek(rows=ZEEK_ROWS, fields=ZEEK_FIELDS, path="conn"):
    lines = [f"#path {path}", f"#fields {fields}", *rows, "#close 2023-11-14-23-00-00"]
    return "#separator \\x09\n" + "".join(line.replace(" ", "\t") + "\n" for line in lines)


def json_lines(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def load(folder, content, name="input", **options):
    """Save the content and read it: the flows, and the tally."""
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    tally = Tally()
    return read(path, ReadOptions(**options), tally), tally


def values(flows, names):
    return flows.select(names.split()).rows()
