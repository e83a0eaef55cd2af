"""What each feature means, and how to say its value in plain words. docs/features.md is made from this."""

import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tocsin.features.behaviour import ROLES, RULES
from tocsin.features.context import CONTEXT, CONTEXT_PREFIX
from tocsin.features.per_flow import LENGTH, STANDARD, columns_of
from tocsin.flows import COLUMNS


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _share(value: float) -> str:
    return f"{value:.0%}"


def _scaled(*units: tuple[float, str]) -> Callable[[float], str]:
    def show(value: float) -> str:
        size, name = next((unit for unit in reversed(units) if abs(value) >= unit[0]), units[0])
        return f"{_number(value / size)} {name}"

    return show


def _named(*names: str) -> Callable[[float], str]:
    return lambda value: names[min(max(int(value), 0), len(names) - 1)]


def _flags(value: float) -> str:
    return (
        "+".join(name for bit, name in enumerate(("FIN", "SYN", "RST", "PSH", "ACK")) if int(value) >> bit & 1)
        or "none"
    )


_bytes = _scaled((1, "bytes"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"))
_time = _scaled((1e-3, "ms"), (1, "s"), (60, "min"), (3600, "h"))
_side = _named("outside", "inside")

_ONE_OF_MANY = re.compile(r"(?<![\d.,])(1 (?:byte|failed call|flow|host|packet|port|time))s\b")
_SPELLED_OUT = {"src": "source", "dst": "destination"}
#: Zeek's states of a connection.
_STATES = {
    "S0": "no answer",
    "S1": "never closed",
    "S2": "closed by the source alone",
    "S3": "closed by the destination alone",
    "SF": "opened and closed",
    "REJ": "refused",
    "RSTO": "reset by the source",
    "RSTR": "reset by the destination",
    "RSTOS0": "reset before an answer",
    "RSTRH": "only a reset reply seen",
    "SH": "closed before an answer",
    "SHR": "only the reply seen",
    "OTH": "no handshake seen",
}


class Definition(NamedTuple):
    #: The value goes in the braces.
    phrase: str
    show: Callable[[float], str] = _count
    #: Empty where the feature is just a column of the flow table.
    meaning: str = ""
    #: Its values are kinds, so that a middle one means nothing.
    kinds: bool = False


DEFINITIONS = {
    "duration": Definition("lasted {}", _time),
    "dst_port": Definition("port {}", lambda value: f"{value:.0f}", kinds=True),
    "src_packets": Definition("{} packets sent"),
    "dst_packets": Definition("{} packets in reply"),
    "src_bytes": Definition("{} sent", _bytes),
    "dst_bytes": Definition("{} in reply", _bytes),
    "src_payload": Definition("{} of data sent", _bytes),
    "dst_payload": Definition("{} of data in reply", _bytes),
    "src_flags": Definition("TCP flags sent: {}", _flags, kinds=True),
    "dst_flags": Definition("TCP flags in reply: {}", _flags, kinds=True),
    "protocol:text": Definition("protocol {}"),
    "state:text": Definition("connection state {}"),
    "service:text": Definition("service {}"),
    "src_packet_size": Definition("{} a packet sent", _bytes, "`src_bytes` over `src_packets`."),
    "dst_packet_size": Definition("{} a packet in reply", _bytes, "`dst_bytes` over `dst_packets`."),
    "reply_ratio": Definition("{} bytes back for each one sent", _number, "`dst_bytes` over `src_bytes`."),
    "src_packet_gap": Definition("{} between packets", _time, "`duration` over `src_packets`."),
    "context_from_home": Definition("from {} the site", _side, "1 if the source is the site's own, else 0.", True),
    "context_to_home": Definition("to {} the site", _side, "The same of the destination. Multicast is 1.", True),
    "context_repeats_minute": Definition("{} flows to this port in a minute", _count, "The conversation's flows."),
    "context_repeats_hour": Definition("{} flows to this port in an hour", _count, "The conversation's flows."),
    "context_repeats_failed": Definition(
        "{} of the calls to this port failed", _share, "The share of the conversation's last hour that failed."
    ),
    "context_turns": Definition(
        "called again {} times", _count, "The conversation's turns, up to 1,000. A day's silence starts it anew."
    ),
    "context_regularity": Definition(
        "{} of the calls keep to a timer",
        _share,
        "The share of recent turns whose interval was within 15% of one of the last two, or 3% of one of the last six.",
    ),
    "context_sameness": Definition(
        "{} of the calls are the same size", _share, "The share of recent turns within 10% of the last one's bytes."
    ),
    "context_interval": Definition("{} since the last call", _time, "Seconds between the last two turns."),
    "context_persistence": Definition("has gone on for {}", _time, "Seconds since the first turn, up to a day."),
    "context_ports_minute": Definition(
        "{} ports in a minute", _count, "Ports of the destination that the source tried."
    ),
    "context_failed_ports_hour": Definition("closed ports tried in an hour: {}", _count, "Those of them that failed."),
    "context_failures_day": Definition(
        "{} failed calls to this host in a day", _count, "Failed flows from the source to the destination."
    ),
    "context_upload_hour": Definition(
        "{} sent to this host in an hour", _bytes, "Bytes from the source to the destination."
    ),
    "context_hosts_minute": Definition(
        "{} hosts on this port in a minute", _count, "Hosts that the source tried on this port."
    ),
    "context_failed_hosts_hour": Definition("{} hosts did not answer in an hour", _count, "Those of them that failed."),
    "context_hosts_day": Definition(
        "hosts on this port in a day: {}", _count, "Hosts that the source tried on this port."
    ),
    "context_src_flows_minute": Definition("the source opened {} flows in a minute", _count, "All the source's flows."),
    "context_src_failed": Definition(
        "{} of the source's flows failed", _share, "The share of the source's last hour that failed."
    ),
    "context_src_focus": Definition(
        "{} of the source's flows go here", _share, "The conversation's share of the source's last hour."
    ),
    "context_port_habit": Definition(
        "{} of the source's flows use this port", _share, "This port's share of the source's last day."
    ),
    "context_upload_habit": Definition(
        "{} times what the source otherwise sends in a week",
        _number,
        "`context_upload_hour` over the rest of the source's bytes in a week, or over 100 kB if that is more.",
    ),
    "context_dst_flows_minute": Definition(
        "the destination got {} flows in a minute", _count, "Flows to the destination from anyone."
    ),
    "context_dst_sources_day": Definition(
        "hosts that use this destination: {}", _count, "Sources that called the destination in a day."
    ),
    "context_dst_age": Definition(
        "destination first seen {} ago", _time, "Seconds since the destination was first seen, up to a day."
    ),
    "context_dst_surge": Definition(
        "{} times the destination's usual traffic",
        _number,
        "`context_dst_flows_minute` over the destination's mean for a minute, since it was first seen or over a day.",
    ),
    "context_port_role": Definition(
        "kind of port: {}",
        _named(*ROLES),
        f"What the port is for: {', '.join(f'{number} {role}' for number, role in enumerate(ROLES))}.",
        True,
    ),
    "context_behaviour": Definition("behaviour score {}", _number, "The log-odds under the strongest rule below."),
    "context_zt_compliance": Definition("policy compliance {}", _share),
    "context_zt_confidence": Definition("identity confidence {}", _share),
    "context_zt_crossing": Definition("{}", _named("stays in its segment", "crosses segments"), kinds=True),
    "context_zt_severity": Definition("segment crossing of severity {}", _number),
    "context_zt_tier": Definition("risk tier {} of 5"),
}


def definition(feature: str) -> Definition:
    """A source's own column is called by its name."""
    name = columns_of(feature)[0].replace("_", " ").replace("{", "{{").replace("}", "}}")
    return DEFINITIONS.get(feature) or Definition(f"{name}{' length' * feature.endswith(LENGTH)} {{}}", _number)


def show(feature: str, value: float) -> str:
    return "none" if math.isnan(value) else definition(feature).show(value)


def phrase(feature: str, value: str | float | None) -> str:
    """A feature's value in words. Text is given as it is, and None is a value that the flow lacks."""
    if value is None:
        name = columns_of(feature)[0].removeprefix(CONTEXT_PREFIX)
        return "no " + " ".join(_SPELLED_OUT.get(word, word) for word in name.split("_"))
    if isinstance(value, str):
        gloss = _STATES.get(value) if feature == "state:text" else None
        return definition(feature).phrase.format(value) + (f" ({gloss})" if gloss else "")
    return _ONE_OF_MANY.sub(r"\1", definition(feature).phrase.format(show(feature, value)))


def with_reference(page: str) -> str:
    """docs/features.md, with each table made anew below the comment that names it."""

    def features(names: tuple[str, ...]) -> str:
        meanings = (DEFINITIONS[name].meaning or COLUMNS[columns_of(name)[0]].meaning for name in names)
        rows = (f"| `{name}` | {meaning} |" for name, meaning in zip(names, meanings, strict=True))
        return "\n".join(["| Feature | Meaning |", "|---|---|", *rows])

    rules = ["| Family | When | Signs |", "|---|---|---|"]
    for rule in RULES:
        signs = (
            f"`{sign.feature}` {'>' if sign.plain > sign.enough else '<'} {sign.enough:,.10g}" for sign in rule.signs
        )
        rules.append(f"| {rule.family} | {rule.meaning} | {', '.join(signs)} |")
    tables = {"flow": features(STANDARD), "context": features(CONTEXT), "rules": "\n".join(rules)}
    return re.sub(r"(<!-- table: (\w+) -->\n\n)(\|.*\n)+", lambda found: f"{found[1]}{tables[found[2]]}\n", page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_reference(path.read_text()))
