"""An incident as the facts that rules read. They reach clingo as symbols, so no text of the traffic is parsed."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tocsin.detection.schema import DIRECTIONS, KINDS, SEVERITIES
from tocsin.response.guardrail.surroundings import ROLES, Surroundings

Fact = tuple[str, *tuple[str | int, ...]]

#: Every predicate, with what each of its values is: a number, text, text in lower case, or one of some words.
#: docs/response.md says what each means.
FACTS: dict[str, tuple[str | tuple[str, ...], ...]] = {
    "family": (tuple(KINDS),),
    "severity": (SEVERITIES,),
    "direction": (DIRECTIONS,),
    "status": (("open", "investigating", "closed", "allowed"),),
    "verdict": (("attack", "benign"),),
    "role": ("text", ROLES),
    **dict.fromkeys(("protocol", "user"), ("lower case",)),
    **dict.fromkeys(("source", "destination", "path", "handshake", "critical"), ("text",)),
    **dict.fromkeys(("blocked", "cut_off", "undone", "allowed"), ("text",)),
    **dict.fromkeys(("confidence", "flows", "age_seconds", "span_seconds", "sources", "destinations"), ("number",)),
    **dict.fromkeys(("tier", "compliance", "identity_confidence", "past_incidents"), ("number",)),
    **dict.fromkeys(("port", "packet_size", "megabits_a_second", "link_megabits", "blocks_left"), ("number",)),
    **dict.fromkeys(("bytes_without_packets", "anonymised", "hub_unresolved"), ()),
}
_LARGEST = (1 << 31) - 1
#: No TCP segment without data is larger than this, with IPv4.
_BARE_SEGMENT = 80
#: Clocks of exporters may tick this seldom, so a flow may have lasted this much longer than it says.
_TICK_SECONDS = 1


class History(NamedTuple):
    """What the site's store knows that bears on one incident."""

    now: float
    #: How many more addresses may be blocked in this hour.
    blocks_left: int
    #: The addresses that are blocked now because of this incident.
    blocked: Collection[str] = ()
    #: Those that another incident had blocked at the time of this one's last flow, or has since.
    cut_off: Collection[str] = ()
    #: Those whose block a person undid or declined in the last day.
    undone: Collection[str] = ()
    #: Those whose whole part in the incident the allow-list covers.
    allowed: Collection[str] = ()
    #: How many incidents its identity had in the week before.
    past_incidents: int | None = None


def facts_of(incident: Mapping[str, Any], surroundings: Surroundings, history: History) -> list[Fact]:
    context, first, last = incident["zero_trust"] or {}, incident["first"], incident["last"]
    single = {
        **{name: incident.get(name) for name in ("family", "severity", "direction", "protocol", "status", "verdict")},
        **{name: incident[name] for name in ("flows", "sources")},
        **{name: context.get(name) for name in ("tier", "user", "path")},
        "destinations": incident["targets"],
        "confidence": _percent(incident["risk"]),
        "compliance": _percent(context.get("compliance")),
        "identity_confidence": _percent(context.get("confidence")),
        "age_seconds": last and history.now - last.timestamp(),
        "span_seconds": first and last and (last - first).total_seconds(),
        "blocks_left": history.blocks_left,
        "past_incidents": history.past_incidents,
        "link_megabits": surroundings.settings.link_gigabits * 1000,
    }
    facts: list[Fact] = [(name, _term(value)) for name, value in single.items() if value is not None]
    for name, column in (("source", "src_addr"), ("destination", "dst_addr"), ("port", "dst_port")):
        facts += [(name, _term(value)) for value in listed(incident, column)]
    for address in addresses_of(incident):
        facts += [("role", _term(address), role) for role in surroundings.roles(address)]
        holds = {
            "critical": surroundings.is_critical(address),
            "blocked": address in history.blocked,
            "cut_off": address in history.cut_off,
            "undone": address in history.undone,
            "allowed": address in history.allowed,
        }
        facts += [(name, _term(address)) for name in holds if holds[name]]
    facts += [(name,) for name in ("anonymised", "hub_unresolved") if getattr(surroundings, name)]
    return facts + [fact for flow in incident["samples"] or () for fact in _of_flow(flow)]


def listed(incident: Mapping[str, Any], column: str) -> list[Any]:
    """The values of `src_addr`, `dst_addr` or `dst_port` that an incident names."""
    return [value for value in dict.fromkeys([incident[column], *(incident[f"{column}s"] or ())]) if value is not None]


def addresses_of(incident: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(listed(incident, "src_addr") + listed(incident, "dst_addr")))


def _of_flow(flow: Mapping[str, Any]) -> Iterator[Fact]:
    for side in ("src", "dst"):
        packets, size = flow[f"{side}_packets"], flow[f"{side}_bytes"]
        if size is not None and packets:
            yield "packet_size", _term(size / packets)
        if size and packets == 0:
            yield ("bytes_without_packets",)
        if size and flow["duration"] is not None:
            yield "megabits_a_second", _term(size * 8e-6 / (max(flow["duration"], 0) + _TICK_SECONDS))
    # Who forges a source does not see the answers, so cannot get a server to send data or to close in good order.
    answers = flow["dst_packets"] or 0
    sent_data = (
        flow["state"] in ("S1", "S2", "S3", "RSTO", "RSTR") and (flow["dst_bytes"] or 0) > _BARE_SEGMENT * answers
    )
    if flow["protocol"] == "tcp" and flow["src_addr"] and answers > 1 and (flow["state"] == "SF" or sent_data):
        yield "handshake", _term(flow["src_addr"])


def _percent(share: float | None) -> float | None:
    return None if share is None else round(share * 100, 4)


def _term(value: str | float) -> str | int:
    """Clingo's numbers are whole and have 32 bits, and its strings end at a NUL."""
    return value.replace("\0", " ") if isinstance(value, str) else math.floor(min(max(value, -_LARGEST), _LARGEST))
