"""Sampling rates and boot times: learning them from options records, and finding each flow record's."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tocsin.flows.capture.octets import Numbers
from tocsin.flows.netflow.exporters import ANY_DOMAIN, MOST_FACTS, Exporters, Fact
from tocsin.flows.netflow.fields import ABSENT, Fields
from tocsin.flows.netflow.message import Message

TELLING = frozenset({"rate", "sampled_run", "sample_size", "booted"})
"""An options template with none of these says nothing that Tocsin uses."""
MOST_RATE = 1 << 24


def learn_options(exporters: Exporters, message: Message, fields: Fields) -> None:
    columns = (_stated_rate(fields), fields["sampler"], fields["input"], fields["booted"])
    for rate, sampler, interface, booted in zip(*(column[-MOST_FACTS:].tolist() for column in columns), strict=True):
        facts = [(message.domain, Fact.BOOTED, 0, booted)]
        if sampler >= 0:
            # Cisco describes its samplers in one domain and uses them in others.
            facts += [(domain, Fact.SAMPLER_RATE, sampler, rate) for domain in (message.domain, ANY_DOMAIN)]
        else:
            facts += [(message.domain, Fact.INTERFACE_RATE if interface > 0 else Fact.RATE, max(interface, 0), rate)]
        for domain, kind, subject, value in facts:
            if value > 0:
                exporters.learn(message.exporter, (message.version, domain, kind, subject), value)


def domain_fact(messages: Sequence[Message], known: Sequence[int], kind: Fact) -> Numbers:
    """For each message, what was known when it came; failing that, what has been learnt since."""
    return np.array(
        [
            value if value >= 0 else message.exporter.facts.get((message.version, message.domain, kind, 0), ABSENT)
            for message, value in zip(messages, known, strict=True)
        ],
        np.int64,
    )


def record_rates(messages: Sequence[Message], fields: Fields) -> Numbers:
    """The record's own rate, or its sampler's, its interface's or its domain's."""
    choices = [_stated_rate(fields)]
    domains = {(message.exporter, message.version, message.domain): None for message in messages}
    numbers = {domain: number for number, domain in enumerate(domains)}
    kinds = {key[2] for exporter in {domain[0] for domain in domains} for key in exporter.facts}
    for kind, name in ((Fact.SAMPLER_RATE, "sampler"), (Fact.INTERFACE_RATE, "input"), (Fact.INTERFACE_RATE, "output")):
        if kind in kinds and name in fields:
            of_set = np.array([numbers[message.exporter, message.version, message.domain] for message in messages])
            asked = pl.DataFrame({"domain": of_set[fields.set_of], "subject": fields[name]})
            distinct, listed, rates = asked.unique(), list(domains), []
            for number, subject in distinct.iter_rows():
                exporter, version, domain = listed[number]
                anywhere = exporter.facts.get((version, ANY_DOMAIN, kind, subject), ABSENT)
                rates.append(exporter.facts.get((version, domain, kind, subject), anywhere))
            known = distinct.with_columns(rate=pl.Series(rates, dtype=pl.Int64))
            choices.append(asked.join(known, ["domain", "subject"], "left", maintain_order="left")["rate"].to_numpy())
    choices.append(domain_fact(messages, [message.rate for message in messages], Fact.RATE)[fields.set_of])
    return fields.first(*choices)


def _stated_rate(fields: Fields) -> Numbers:
    rate = fields["rate"]
    for part, other in (("sampled_run", "unsampled_run"), ("sample_size", "population")):
        if part in fields:
            taken, rest = fields[part], fields[other]
            whole = taken + rest if other == "unsampled_run" else rest
            rate = np.where((rate <= 0) & (taken > 0) & (rest >= 0), whole // np.maximum(taken, 1), rate)
    return np.where((rate > 0) & (rate <= MOST_RATE), rate, ABSENT)
