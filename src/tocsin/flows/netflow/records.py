"""Give the fields of flow records the flow table's meanings."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tocsin.flows.capture.octets import IPV4_MAPPED, Numbers, address_text
from tocsin.flows.capture.packets import ICMP, ICMPV6, SCTP, TCP, UDP
from tocsin.flows.layouts.layout import with_headers, without_link_headers
from tocsin.flows.netflow.exporters import Fact
from tocsin.flows.netflow.fields import ABSENT, Fields, nullable
from tocsin.flows.netflow.headers import V5
from tocsin.flows.netflow.message import Message
from tocsin.flows.netflow.sampling import domain_fact, record_rates
from tocsin.flows.protocols import PROTOCOLS
from tocsin.flows.table import conform

_MOST_COUNT = 1 << 50
_LAST_MICROSECOND = (1 << 33) * 10**6
_NTP_TO_UNIX = 2_208_988_800
_WRAP = 1 << 32
_DAY_MILLISECONDS, _SKEW_MILLISECONDS = 86_400_000, 60_000
_UDPLITE, _DCCP = 136, 33
_OPEN_VSWITCH_USERSPACE = 0x2FD1


def as_records(messages: Sequence[Message], fields: Fields) -> pl.DataFrame:
    """A flow table of one row a record. `messages` has an entry for each set."""
    protocol = fields["protocol"]
    start, duration = _times(messages, fields)
    columns = {
        "start": nullable(start, _LAST_MICROSECOND),
        "duration": pl.Series(np.where(duration < 0, np.nan, duration / 1e6), nan_to_null=True),
        "src_addr": address_text(_address(fields, "src")),
        "dst_addr": address_text(_address(fields, "dst")),
        "protocol": pl.Series(PROTOCOLS).gather(nullable(protocol, 255)),
        **{name: nullable(port, 0xFFFF) for name, port in _ports(fields).items()},
        **{name: nullable(count, _MOST_COUNT) for name, count in _counts(fields).items()},
        "exporter": pl.Series([message.exporter.name for message in messages]).gather(fields.set_of),
    }
    for side, prefix in (("src", ""), ("dst", "reverse_")):
        flags = fields.first(f"{prefix}flags", fields[f"{prefix}first_flags"] | fields[f"{prefix}later_flags"])
        columns[f"{side}_flags"] = nullable(np.where((protocol == TCP) & (flags >= 0), flags & 63, ABSENT))
    if (rates := record_rates(messages, fields)).max() > 1:
        columns["sampling_rate"] = nullable(rates)
    records = conform(pl.DataFrame(columns))
    if "src_payload" in fields:
        records = records.with_columns(
            pl.coalesce(f"{side}_bytes", with_headers(side), f"{side}_payload") for side in ("src", "dst")
        )
    framed = np.array([_is_open_vswitch(message) for message in messages])
    if framed.any():
        rows = pl.Series(framed[fields.set_of] & (fields["next_hop"] == 0))
        records = records.with_columns(pl.when(rows).then(without_link_headers("src")).otherwise("src_bytes"))
    return records


def _is_open_vswitch(message: Message) -> bool:
    """Its version 5 counts Ethernet headers, and only its default engine type and id give it away.

    They are a hash of the userspace datapath's name, or the kernel datapath's interface index twice. Routers use types
    up to 2.
    """
    kind, number = divmod(message.domain, 256)
    return message.version == V5 and (message.domain == _OPEN_VSWITCH_USERSPACE or kind == number > 2)


def _address(fields: Fields, side: str) -> Numbers:
    """A template may have room for both versions, with zeros in the unused one."""
    words = np.zeros((4, fields.count), np.int64)
    words[2], words[3] = IPV4_MAPPED, fields[f"{side}4"]
    if f"{side}6_0" in fields:
        six = np.array([fields[f"{side}6_{word}"] for word in range(4)])
        unused = (fields["src4"] <= 0) & (fields["dst4"] <= 0)
        either = np.any([fields[f"{end}6_{word}"] > 0 for end in ("src", "dst") for word in range(4)], axis=0)
        words = np.where((six[0] >= 0) & ((words[3] < 0) | (unused & either)), six, words)
    return words


def _ports(fields: Fields) -> dict[str, Numbers]:
    """ICMP's type and code have elements of their own, but many exporters put both in the destination port."""
    protocol = fields["protocol"]
    has_ports = np.isin(protocol, (TCP, UDP, SCTP, _UDPLITE, _DCCP, ABSENT))
    src, dst = (np.where(has_ports, fields[name], ABSENT) for name in ("src_port", "dst_port"))
    for number, own, other in ((ICMP, "icmp", "icmp6"), (ICMPV6, "icmp6", "icmp")):
        if (rows := protocol == number).any():
            both = fields.first(own, other)
            both = np.where(both > 0, both, fields.first("dst_port", both))
            src = np.where(rows, fields.first(f"{own}_type", f"{other}_type", both >> 8), src)
            dst = np.where(
                rows, fields.first(f"{own}_code", f"{other}_code", np.where(both < 0, both, both & 255)), dst
            )
    return {"src_port": src, "dst_port": dst}


def _counts(fields: Fields) -> dict[str, Numbers]:
    """Deltas where there are any: running totals would count a long flow many times over."""
    counts = {"src_payload": fields["src_payload"], "dst_payload": fields["dst_payload"]}
    for unit in ("packets", "bytes"):
        counts[f"src_{unit}"] = fields.first(unit, f"src_{unit}", f"total_{unit}")
        counts[f"dst_{unit}"] = fields.first(f"reverse_{unit}", f"dst_{unit}", f"reverse_total_{unit}")
    if "out_bytes" in fields:
        # "Out" is the same traffic as it left the router, or the answer. Only the answer differs from what came in.
        came, left = counts["src_bytes"], fields["out_bytes"]
        only, answer = (came <= 0) & (left > 0), (came > 0) & (left > 0) & (left != came) & (counts["dst_bytes"] < 0)
        for unit in ("packets", "bytes"):
            counts[f"src_{unit}"] = np.where(only, fields[f"out_{unit}"], counts[f"src_{unit}"])
            counts[f"dst_{unit}"] = np.where(answer, fields[f"out_{unit}"], counts[f"dst_{unit}"])
    return counts


def _times(messages: Sequence[Message], fields: Fields) -> tuple[Numbers, Numbers]:
    """Start and duration in microseconds. A record with no time of its own ended when its message was sent."""
    sent = np.array([message.sent for message in messages])[fields.set_of]
    start, end = (_absolute(fields, side, sent) for side in ("start", "end"))
    durations = [np.where((start >= 0) & (end >= 0), np.maximum(end - start, 0), ABSENT)]
    ends = [end]
    if "end_uptime" in fields:
        first, last = fields["start_uptime"], fields["end_uptime"]
        elapsed = (last - first) % _WRAP
        elapsed[elapsed > _WRAP - _DAY_MILLISECONDS] = 0
        durations.append(np.where((first >= 0) & (last >= 0), elapsed * 1000, ABSENT))
        ends.append(_from_uptime(messages, fields, sent))
    duration = fields.first(*durations, _scaled(fields["duration_milliseconds"], 1000), "duration_microseconds")
    end = fields.first(*ends, _scaled(fields["observed"], 1000), sent)
    if "observed" in fields:
        duration = fields.first(duration, np.where((start >= 0) & (fields["observed"] > 0), end - start, ABSENT))
    return fields.first(start, np.maximum(end - np.maximum(duration, 0), 0)), duration


def _absolute(fields: Fields, side: str, sent: Numbers) -> Numbers:
    choices = []
    if f"{side}_ntp" in fields:
        seconds, fraction = fields[f"{side}_ntp"], fields[f"{side}_fraction"]
        microseconds = (seconds - _NTP_TO_UNIX) % _WRAP * 10**6 + (fraction * 10**6 + _WRAP // 2 >> 32)
        choices.append(np.where(seconds > 0, microseconds, ABSENT))
    choices += [
        _scaled(np.where(fields[name] == 0, ABSENT, fields[name]), scale)
        for name, scale in ((f"{side}_milliseconds", 1000), (f"{side}_seconds", 10**6))
        if name in fields
    ]
    if f"{side}_before" in fields:
        choices.append(np.where(fields[f"{side}_before"] >= 0, sent - fields[f"{side}_before"], ABSENT))
    return fields.first(*choices)


def _from_uptime(messages: Sequence[Message], fields: Fields, sent: Numbers) -> Numbers:
    """The end of a flow, from a 32-bit clock of milliseconds since the exporter started, which wraps in 49.7 days."""
    uptime = np.array([message.uptime for message in messages])[fields.set_of]
    if uptime.min() < 0:
        booted = domain_fact(messages, [message.booted for message in messages], Fact.BOOTED)[fields.set_of]
        booted = fields.first("booted", booted)
        uptime = np.where((uptime < 0) & (booted > 0), (sent // 1000 - booted) % _WRAP, uptime)
    age = (uptime - fields["end_uptime"] + _WRAP // 2) % _WRAP - _WRAP // 2
    return np.where(
        (uptime >= 0) & (fields["end_uptime"] >= 0) & (age > -_SKEW_MILLISECONDS), sent - age * 1000, ABSENT
    )


def _scaled(values: Numbers, scale: int) -> Numbers:
    return np.where((values >= 0) & (values <= _LAST_MICROSECOND // scale), values * scale, ABSENT)
