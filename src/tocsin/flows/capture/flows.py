"""The meter's rows as the flow table, with the values that Zeek would log."""

from functools import lru_cache

import numpy as np
import polars as pl

from tocsin.flows.capture import connections as c
from tocsin.flows.capture.octets import Numbers, address_text
from tocsin.flows.capture.packets import ICMP, ICMPV6, PORT, SCTP, TCP, UDP
from tocsin.flows.cells import by_distinct
from tocsin.flows.protocols import PROTOCOLS
from tocsin.flows.table import conform
from tocsin.flows.tcp import ACK, SYN

_SIDE_COLUMNS = {
    "port": PORT,
    "packets": c.PACKETS,
    "bytes": c.BYTES,
    "payload": c.PAYLOAD,
    "flags": c.FLAGS,
    "head": c.HEAD,
    "state": c.STATE,
}
_HTTP = [b"GET ", b"POST", b"HEAD", b"PUT ", b"DELE", b"OPTI", b"PATC", b"CONN", b"PROP", b"TRAC"]
_UDP_SERVICES = {53: "dns", 137: "dns", 5353: "dns", 5355: "dns", 67: "dhcp", 68: "dhcp", 123: "ntp", 161: "snmp"}
_UDP_SERVICES |= {162: "snmp", 88: "krb", 514: "syslog", 1812: "radius", 5060: "sip"}
_TCP_SERVICES = {21: "ftp", 25: "smtp", 587: "smtp", 53: "dns", 88: "krb_tcp", 135: "dce_rpc", 139: "smb", 445: "smb"}
_TCP_SERVICES |= {110: "pop3", 143: "imap", 502: "modbus", 1883: "mqtt", 3306: "mysql", 3389: "rdp", 6667: "irc"}


def as_flows(rows: Numbers) -> pl.DataFrame:
    swapped = _second_opened(rows)
    columns = np.ascontiguousarray(rows.T)
    first, second = columns[: c.SIDE], columns[c.SIDE : 2 * c.SIDE]
    first[:, swapped], second[:, swapped] = second[:, swapped], first[:, swapped]
    frame = pl.DataFrame(
        {
            "start": columns[c.START],
            "duration": (columns[c.LAST] - columns[c.START]) / 1e6,
            "src_addr": address_text(first[:4]),
            "dst_addr": address_text(second[:4]),
            "protocol": pl.Series(PROTOCOLS).gather(columns[c.PROTOCOL]),
            "number": columns[c.PROTOCOL],
            "history": _history(columns, swapped),
            **{f"src_{name}": first[column] for name, column in _SIDE_COLUMNS.items()},
            **{f"dst_{name}": second[column] for name, column in _SIDE_COLUMNS.items()},
        }
    )
    number, head = pl.col("number"), pl.col("src_head")
    icmp, has_ports = number.is_in([ICMP, ICMPV6]), number.is_in([TCP, UDP, SCTP])
    frame = frame.with_columns(
        # Zeek logs neither a duration nor payloads for a flow that took no time, and models learn that.
        pl.when(pl.col("duration") > 0).then(pl.col("duration", "src_payload", "dst_payload")),
        pl.when(number == TCP).then(pl.col("src_flags", "dst_flags")),
        src_port=pl.when(icmp).then(head // (1 << 24)).when(has_ports).then("src_port"),
        dst_port=pl.when(icmp).then(head // (1 << 16) % 256).when(has_ports).then("dst_port"),
        state=_state(),
        service=_service(),
    )
    return conform(frame.drop("number", "src_head", "dst_head", "src_state", "dst_state"))


def _second_opened(rows: Numbers) -> Numbers:
    """The rows where both sides spoke, and the first packet seen was an answer."""
    first, second = rows[:, : c.SIDE], rows[:, c.SIDE : 2 * c.SIDE]
    protocol = rows[:, c.PROTOCOL]
    asked, accepted = (first[:, c.NOTED] >> c.LETTERS.index(letter) & 1 > 0 for letter in "SH")
    other_asked = second[:, c.NOTED] >> c.LETTERS.index("S") & 1 > 0
    from_server = (first[:, PORT] < 1024) & (second[:, PORT] >= 1024) & (second[:, c.FLAGS] & SYN == 0)
    replied = (first[:, PORT] >= 256) & (first[:, c.HEAD] >> 24 != first[:, PORT] - 256)
    replied &= second[:, c.HEAD] >> 24 == first[:, PORT] - 256
    answer = np.where(np.isin(protocol, (ICMP, ICMPV6)), replied, ~asked & (accepted | other_asked | from_server))
    # A probe with no ACK, such as a FIN scan's, answers nothing.
    answer &= (protocol != TCP) | (first[:, c.FLAGS] & ACK > 0)
    return np.flatnonzero(answer & (second[:, c.NOTED] | second[:, c.HEAD] | second[:, c.PACKETS] > 0))


def _history(columns: Numbers, swapped: Numbers) -> pl.Series:
    words = columns[c.HISTORY : c.HISTORY + 2].copy()
    words[0, swapped] *= -1
    words[1, swapped] *= -1
    early, late = (by_distinct(pl.Series(word).cast(pl.String), _letters) for word in words)
    history = early + late.str.strip_prefix("^")
    return history.replace("", None)


@lru_cache(1 << 14)
def _letters(word: str) -> str:
    """A negative word is that of a connection whose sides were swapped."""
    packed, letters = abs(int(word)), ""
    while packed:
        letter = c.LETTERS[packed & 15]
        letters, packed = (letter.lower() if packed & 16 else letter) + letters, packed >> 5
    return "^" + letters.swapcase() if word.startswith("-") else letters


def _state() -> pl.Expr:
    src, dst, number = pl.col("src_state"), pl.col("dst_state"), pl.col("number")
    src_silent, dst_silent = src <= c.PARTIAL, dst <= c.PARTIAL
    src_reset, dst_reset = src > c.CLOSED, dst > c.CLOSED
    no_payload = pl.col("src_payload") + pl.col("dst_payload") == 0
    first_that_holds = [
        ((number == UDP) & (pl.col("dst_packets") > 0), "SF"),
        (number == UDP, "S0"),
        (dst_reset & (src.is_in([c.SYN_SENT, c.SYN_ACK_SENT]) | (src_reset & no_payload)), "REJ"),
        (dst_reset & src_silent, "RSTRH"),
        (dst_reset, "RSTR"),
        (src_reset & dst_silent & pl.col("history").str.contains(r"^\^?S[^HAFIQ]*R"), "RSTOS0"),
        (src_reset & ~dst_silent, "RSTO"),
        ((src == c.CLOSED) & (dst == c.CLOSED), "SF"),
        ((src == c.CLOSED) & dst_silent, "SH"),
        (src == c.CLOSED, "S2"),
        ((dst == c.CLOSED) & src_silent, "SHR"),
        ((dst == c.CLOSED) & ~src_reset, "S3"),
        ((src == c.SYN_SENT) & (dst == c.INACTIVE), "S0"),
        ((src == c.ESTABLISHED) & (dst == c.ESTABLISHED), "S1"),
    ]
    return pl.coalesce(*(pl.when(holds).then(pl.lit(state)) for holds, state in first_that_holds), pl.lit("OTH"))


def _service() -> pl.Expr:
    """From each side's first four bytes where they tell; otherwise from the port, if payload went to it and back."""
    src, dst, port = pl.col("src_head"), pl.col("dst_head"), pl.col("dst_port")
    tcp, udp = pl.col("number") == TCP, pl.col("number") == UDP
    sent, answered = pl.col("src_payload") > 0, pl.col("dst_payload") > 0
    ssh = int.from_bytes(b"SSH-")
    return pl.coalesce(
        pl.when(tcp & (src // (1 << 16) == 0x1603)).then(pl.lit("ssl")),
        pl.when(tcp & ((src == ssh) | (dst == ssh))).then(pl.lit("ssh")),
        pl.when(tcp & sent & answered).then(port.replace_strict(_TCP_SERVICES, default=None)),
        pl.when(tcp & src.is_in([int.from_bytes(method) for method in _HTTP])).then(pl.lit("http")),
        pl.when(udp & sent).then(port.replace_strict(_UDP_SERVICES, default=None)),
    )
