"""Behaviour that is suspect at any site, with no model and no labels. Each rule reads a flow and its context."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.addresses import GROUP, HOME
from tocsin.features.ends import TCP, UDP, Ends
from tocsin.flows.tcp import PSH

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]

#: The log-odds of a flow that no rule concerns, and the most that a rule can give.
NOTHING = -30.0
_SUREST = 7.0

ROLES = ("an unusual port", "upkeep", "the web or mail", "logins", "files or databases")
_UNUSUAL, _UPKEEP, _EVERYDAY, _LOGIN, _DATABASE = range(len(ROLES))
#: What an outsider should seldom reach.
GUARDED_ROLES = (_LOGIN, _DATABASE)
_PORTS = np.zeros(UDP + (1 << 16), np.uint8)
_PORTS[0] = _UPKEEP  # ICMP and the other protocols with no ports
for _role, _protocol, _numbers in (
    # Names, addresses, time, tunnels and monitoring: all are meant to repeat.
    (_UPKEEP, UDP, (53, 67, 68, 123, 137, 138, 161, 162, 500, 514, 546, 547, 1900, 3478, 4500, 5353, 5355)),
    (_UPKEEP, TCP, (53, 853)),
    # The web, mail and push messages.
    (_EVERYDAY, TCP, (80, 443, 25, 110, 143, 465, 587, 993, 995, 5222, 5223, 5228, 8883)),
    (_EVERYDAY, UDP, (443,)),
    (_LOGIN, TCP, (21, 22, 23, 2222, 2323, 3389, 5900)),
    (_DATABASE, TCP, (445, 1433, 3306, 5432)),
):
    _PORTS[_protocol + np.array(_numbers)] = _role


class Facts:
    """What rules ask of a batch."""

    def __init__(self, flows: pl.DataFrame, ends: Ends) -> None:
        self._flows, self.ends, self.failed = flows, ends, ends.failed
        self.role = _PORTS[ends.ports]
        self.inbound = ends.inbound
        # Where neither end is known to be the site's, the source may be.
        self.leaving = ~self.inbound & (ends.dst.scopes < HOME)
        self.unicast = ends.dst.scopes != GROUP

    def measure(self, feature: str) -> Floats:
        if feature == "src_packet_size":
            return np.asarray(self.measure("src_bytes") / np.maximum(self.measure("src_packets"), 1), np.float32)
        return self._flows[feature].cast(pl.Float32).to_numpy()

    @cached_property
    def spoke(self) -> Mask:
        """It went beyond a handshake."""
        flags = self._flows["src_flags"].fill_null(PSH).to_numpy()
        pushed = (flags & PSH > 0) | (self.ends.ports & TCP == 0)
        return np.asarray(~self.failed & pushed & (self.measure("src_packets") >= 4))


class Sign(NamedTuple):
    feature: str
    #: The value at which the sign starts to hold, and one at which it plainly does. The scale between is logarithmic.
    enough: float
    plain: float

    def strength(self, values: Floats) -> Floats:
        scale = np.float32(1 / math.log(self.plain / self.enough))
        return np.log(np.maximum(values, 1e-9) * np.float32(1 / self.enough)) * scale


class Rule(NamedTuple):
    """It concerns some flows, and is as strong as the weakest of its signs."""

    family: str
    meaning: str
    concerns: Callable[[Facts], Mask]
    signs: tuple[Sign, ...]


_REGULAR = Sign("context_regularity", 0.3, 0.7)
_RARE = Sign("context_dst_sources_day", 3.5, 1)

RULES = (
    Rule(
        "scan",
        "Many ports of one host do not answer",
        lambda flows: ~flows.spoke,
        (Sign("context_failed_ports_hour", 20, 200),),
    ),
    Rule(
        "scan",
        "Many hosts do not answer on one port, and much of what the source tries fails",
        lambda flows: ~flows.spoke & (flows.role != _UPKEEP),
        (Sign("context_failed_hosts_hour", 25, 250), Sign("context_src_failed", 0.2, 0.6)),
    ),
    Rule(
        "scan",
        "The same with pings, DNS or NTP, where some silence is usual",
        lambda flows: flows.role == _UPKEEP,
        (Sign("context_failed_hosts_hour", 150, 1500), Sign("context_src_failed", 0.5, 0.9)),
    ),
    Rule(
        "flood",
        "One source opens flow after flow to one port",
        lambda flows: flows.unicast & ((flows.role != _UPKEEP) | flows.failed),
        (Sign("context_repeats_minute", 300, 3000),),
    ),
    Rule(
        "flood",
        "One host gets more flows than it answers, from any number of sources",
        lambda flows: flows.failed & (flows.role != _UPKEEP),
        (Sign("context_dst_flows_minute", 3000, 30_000), Sign("context_ports_minute", 10, 1)),
    ),
    Rule(
        "flood",
        "One host gets far more flows than it is used to, from sources that each come again and again",
        lambda flows: flows.unicast & (flows.role != _UPKEEP),
        (
            Sign("context_dst_flows_minute", 1000, 10_000),
            Sign("context_dst_surge", 20, 200),
            Sign("context_repeats_minute", 10, 50),
        ),
    ),
    Rule(
        "flood",
        "One flow out has a great many packets and no answer",
        lambda flows: flows.failed & flows.leaving,
        (Sign("src_packets", 30_000, 1e6),),
    ),
    Rule(
        "password_guessing",
        "Many short, like sessions with a login service, or with a database from outside",
        lambda flows: flows.spoke & ((flows.role == _LOGIN) | ((flows.role == _DATABASE) & flows.inbound)),
        (
            Sign("context_repeats_hour", 20, 100),
            Sign("context_repeats_minute", 2, 8),
            Sign("dst_bytes", 20_000, 5000),
            Sign("context_sameness", 0.3, 0.7),
        ),
    ),
    Rule(
        "command_and_control",
        "A host keeps calling, on a timer, an unusual port of a server that few others use",
        lambda flows: flows.leaving & ((flows.role == _UNUSUAL) | (flows.role == _DATABASE)),
        (Sign("context_turns", 12, 100), _REGULAR, _RARE),
    ),
    Rule(
        "command_and_control",
        "A host keeps calling, on a timer, a server that does not answer and that few others use",
        lambda flows: flows.leaving & (flows.role != _UPKEEP),
        (Sign("context_turns", 30, 300), Sign("context_repeats_failed", 0.6, 1), _REGULAR, _RARE),
    ),
    Rule(
        "command_and_control",
        "A host sends the same message on a quick timer to a server that no other uses",
        lambda flows: flows.leaving & (flows.role == _EVERYDAY) & flows.spoke,
        (
            Sign("context_turns", 40, 400),
            Sign("context_regularity", 0.7, 1.5),
            Sign("context_sameness", 0.7, 1.5),
            Sign("context_interval", 600, 60),
            Sign("context_dst_sources_day", 1.5, 0.5),
        ),
    ),
    Rule(
        "exfiltration",
        "A host sends far more than it is used to, to a server that few others use",
        lambda flows: flows.leaving & ~flows.failed & (flows.measure("src_bytes") > 4 * flows.measure("dst_bytes")),
        (Sign("context_upload_hour", 3e7, 1e9), Sign("context_upload_habit", 2, 20), _RARE),
    ),
    Rule(
        "exfiltration",
        "A host asks a stream of long DNS questions",
        lambda flows: ~flows.inbound & (flows.ends.ports == UDP + 53),
        (Sign("src_packet_size", 130, 200), Sign("context_repeats_hour", 60, 600), Sign("context_sameness", 0.6, 0.9)),
    ),
    Rule("probes", "A flow from outside gets no answer", lambda flows: flows.inbound & flows.failed, ()),
)
#: The one rule that marks a scan as aimed at a single host.
PORT_SCAN = 0
#: A rule with no signs is just strong enough to flag.
_BARE = 0.05


def judge(facts: Facts) -> tuple[Floats, NDArray[np.uint8]]:
    """Each flow's log-odds under its strongest rule, and that rule's place in `RULES`."""
    best = np.full(len(facts.failed), -np.inf, np.float32)
    chosen = np.zeros(len(best), np.uint8)
    for place, rule in enumerate(RULES):
        concerned = rule.concerns(facts)
        if rule.signs:
            # Most flows are far from a rule's first sign. Passing them by saves most of the work.
            concerned = concerned & (facts.measure(rule.signs[0].feature) > rule.signs[0].enough / 2)
        rows = np.flatnonzero(concerned)
        strengths = [sign.strength(facts.measure(sign.feature)[rows]) for sign in rule.signs]
        strength = np.min(strengths, axis=0) if strengths else np.full(len(rows), _BARE, np.float32)
        stronger = strength > best[rows]
        best[rows[stronger]], chosen[rows[stronger]] = strength[stronger], place
    return np.maximum(_SUREST * best / (1 + np.maximum(best, 0)), NOTHING), chosen
