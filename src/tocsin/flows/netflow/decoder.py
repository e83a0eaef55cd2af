"""Messages in, flow records out. It does no input or output, and reads no clock."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.flows.join import one_way
from tocsin.flows.netflow.exporters import Exporter, Exporters, Fact
from tocsin.flows.netflow.fields import ABSENT, Fields
from tocsin.flows.netflow.headers import (
    FIRST_DATA_SET,
    HEADERS,
    IPFIX,
    MOST_MESSAGE_BYTES,
    SET_HEADER,
    TEMPLATE_SETS,
    V5,
    V5_RECORD_BYTES,
    V9,
    is_export,
)
from tocsin.flows.netflow.message import Message
from tocsin.flows.netflow.records import as_records
from tocsin.flows.netflow.repeats import Repeats
from tocsin.flows.netflow.sampling import TELLING, learn_options
from tocsin.flows.netflow.templates import V5_TEMPLATE, DamagedTemplateError, Template, read_templates
from tocsin.flows.tally import Tally

BATCH_RECORDS = 1 << 16
MOST_WAITING_BYTES = 1 << 25
WAIT_SECONDS = 1800
"""How long records wait for their template. Cisco's firewalls repeat theirs every 30 minutes."""

DAMAGED_MESSAGE = "damaged or cut message"
DAMAGED_TEMPLATE = "damaged template"
CUT_RECORD = "record that runs past its set"
NO_TEMPLATE = "set of records whose template never came"
REPEATED = "the same traffic, reported again at another interface"
FLOW_CREATED = "firewall's notice of a new flow, with no counts"

_SET_BYTES = 500  # what Python spends on a waiting set, beside its content
_PADDING = re.compile(rb"\0*(?=\Z|\0[\x05\x09\x0a])")
_CREATED = 1
_TEMPLATE_LOAD, _OPTIONS_LOAD = 8, 128  # their work, in records, so that a flood of either fills a batch too


class _Waiting(NamedTuple):
    since: float
    sets: deque[tuple[Message, bytes]]


class Decoder:
    """Give it messages with `add` or `add_next`, and `take` the records at will, but always once it is `full`."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.exporters = Exporters()
        self._now = 0.0
        self._messages: list[Message] = []
        self._bodies: list[bytes] = []
        self._templates: list[Template] = []
        self._unaddressed: list[tuple[bytes, Template]] = []
        self._load = 0
        self._waiting: OrderedDict[tuple[str, int, int, int], _Waiting] = OrderedDict()
        self._waiting_bytes = 0
        self._repeats = Repeats()

    @property
    def full(self) -> bool:
        return self._load >= BATCH_RECORDS

    def add(self, datagram: bytes, exporter: str) -> None:
        """Take the messages in one datagram. Damage ends it; the records before that are kept."""
        at, sound = self.add_next(datagram, 0, exporter)
        while sound and at < len(datagram):
            at, sound = self.add_next(datagram, at, exporter)

    def add_next(self, data: bytes, at: int, exporter: str) -> tuple[int, bool]:
        """Take the message that starts `at`. Gives the place where it ends, or is first damaged, and which."""
        end, sound = self._add_message(data, at, self.exporters[exporter]) if is_export(data, at) else (at, False)
        if not sound:
            self._damage(DAMAGED_MESSAGE, exporter, data[at : at + 32])
        elif data[end : end + 2] in (b"\0", b"\0\0") and (padding := _PADDING.match(data, end)):
            end = padding.end()
        return end, sound

    def take(self) -> Iterator[pl.DataFrame]:
        """The records so far, marked to be joined."""
        messages, bodies, templates = self._messages, self._bodies, self._templates
        self._messages, self._bodies, self._templates, self._load = [], [], [], 0
        if self._unaddressed:
            unaddressed, self._unaddressed = zip(*self._unaddressed, strict=True), []
            self.tally.ignored["records with no addresses"] += Fields(*unaddressed).count
        # A template's arrival can release far more than a batch at once.
        most = np.cumsum([len(body) // template.least_bytes for body, template in zip(bodies, templates, strict=True)])
        start = 0
        for stop in [*(np.flatnonzero(np.diff(most // (2 * BATCH_RECORDS))) + 1).tolist(), len(bodies)]:
            if stop > start:
                yield from self._records(messages[start:stop], bodies[start:stop], templates[start:stop])
            start = stop

    def tick(self, now: float) -> None:
        """Set the clock, and give up on the records that have waited too long for a template."""
        self._now = now
        while self._waiting and now - next(iter(self._waiting.values())).since > WAIT_SECONDS:
            self._give_up()

    def _add_message(self, data: bytes, start: int, exporter: Exporter) -> tuple[int, bool]:
        version = data[start + 1]
        header = HEADERS[version].unpack_from(data, start)
        at = start + HEADERS[version].size
        if version == V5:
            _, count, uptime, seconds, nanoseconds, engine, sampling = header
            sent = seconds * 10**6 + nanoseconds // 1000 % 10**6
            end = at + count * V5_RECORD_BYTES
            message = Message(exporter, V5, engine, sent, uptime, sampling & 0x3FFF or ABSENT, ABSENT)
            self._add_records(message, V5_TEMPLATE, data[at:end])
            return min(end, len(data)), end <= len(data)
        if version == V9:
            # It states no length, and exporters get its count wrong. It ends where no set begins.
            _, _, uptime, seconds, domain = header
            end = start + MOST_MESSAGE_BYTES
        else:
            _, length, seconds, domain = header
            uptime, end = ABSENT, start + length
        facts, template_sets, limit = exporter.facts, TEMPLATE_SETS[version], min(end, len(data))
        rate = facts.get((version, domain, Fact.RATE, 0), ABSENT)
        booted = facts.get((version, domain, Fact.BOOTED, 0), ABSENT)
        message = Message(exporter, version, domain, seconds * 10**6, uptime, rate, booted)
        while at + SET_HEADER.size <= limit:
            number, size = SET_HEADER.unpack_from(data, at)
            if number == size == 0 or (number in HEADERS and version == V9):
                break
            if size < SET_HEADER.size or (number in HEADERS and is_export(data, at)):
                return at, False
            whole = at + size <= limit
            # Of a set that is cut, the whole records are sound. Of one with a wrong length, nothing is sure.
            if not whole and (limit < len(data) or at + size > end):
                return at, False
            body = data[at + SET_HEADER.size : at + size]
            if number >= FIRST_DATA_SET:
                self._add_set(message, number, body)
            elif number in template_sets and whole:
                self._add_templates(message, body, number == template_sets[1])
            if not whole:
                return limit, False
            at += size
        if version == IPFIX:
            return (end, True) if end <= len(data) and not any(data[at:end]) else (at, False)
        return at, True

    def _add_templates(self, message: Message, body: bytes, is_options: bool) -> None:
        exporter, version, domain = message[:3]
        try:
            for number, template in read_templates(body, version, is_options):
                self._load += _TEMPLATE_LOAD
                self.exporters.define(exporter, (version, domain, number), template)
                if waiting := self._waiting.pop((exporter.name, version, domain, number), None):
                    for earlier, records in waiting.sets:
                        self._waiting_bytes -= len(records) + _SET_BYTES
                        self._add_records(earlier._replace(exporter=exporter), template, records)
        except DamagedTemplateError as error:
            # The layout may have changed, and the old one would then make nonsense of the records.
            self.exporters.forget(exporter, (version, domain, error.template_id))
            self._damage(DAMAGED_TEMPLATE, exporter.name, body)

    def _add_set(self, message: Message, number: int, body: bytes) -> None:
        exporter, version, domain = message[:3]
        if template := exporter.templates.get((version, domain, number)):
            self._add_records(message, template, body)
            return
        waiting = self._waiting.setdefault((exporter.name, version, domain, number), _Waiting(self._now, deque()))
        # The exporter's templates and facts must not be kept alive from here, once it is forgotten.
        self._load += 1
        waiting.sets.append((message._replace(exporter=_NOBODY), body))
        self._waiting_bytes += len(body) + _SET_BYTES
        while self._waiting_bytes > MOST_WAITING_BYTES:
            self._give_up()

    def _add_records(self, message: Message, template: Template, body: bytes) -> None:
        if len(body) < template.least_bytes:
            return
        if template.is_options:
            if template.names & TELLING:
                learn_options(self.exporters, message, Fields([body], [template]))
                self._load += _OPTIONS_LOAD
        elif not template.has_addresses:
            self._unaddressed.append((body, template))
            self._load += len(body)
        else:
            self._messages.append(message)
            self._bodies.append(body)
            self._templates.append(template)
            self._load += max(len(body) // template.least_bytes, len(body) // 256)

    def _records(
        self, messages: list[Message], bodies: list[bytes], templates: list[Template]
    ) -> Iterator[pl.DataFrame]:
        fields = Fields(bodies, templates)
        for number in fields.cut_sets.tolist():
            self._damage(CUT_RECORD, messages[number].exporter.name, bodies[number])
        if not fields.count:
            return
        self.tally.records += fields.count
        records = as_records(messages, fields)
        left_out = self._repeats.find(records, fields)
        self.tally.skip(REPEATED, int(left_out.sum()))
        if "event" in fields:
            notices = (fields["event"] == _CREATED) & records["src_bytes"].is_null().to_numpy() & ~left_out
            self.tally.skip(FLOW_CREATED, int(notices.sum()))
            left_out = left_out | notices
        if not left_out.all():
            yield one_way(records.filter(~left_out) if left_out.any() else records)

    def _give_up(self) -> None:
        """Drop the oldest set. How many records it holds cannot be known, so `records` does not count them."""
        key, waiting = next(iter(self._waiting.items()))
        self._waiting_bytes -= len(waiting.sets.popleft()[1]) + _SET_BYTES
        self.tally.skip(NO_TEMPLATE)
        if not waiting.sets:
            del self._waiting[key]

    def _damage(self, cause: str, exporter: str, content: bytes) -> None:
        self.tally.records += 1
        self.tally.damage(cause, f"from {exporter}, starting {content[:32].hex()}")


_NOBODY = Exporter("")
