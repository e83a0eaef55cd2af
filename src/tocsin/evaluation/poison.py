"""Sites that scale their answers. They leave their counts true, or the hub's plainest check would catch them and no
robust rule would be put to the test."""

from dataclasses import replace

import numpy as np

from tocsin.federation import Arguments, Integers, Site, Step
from tocsin.methods.boosted.histograms import HISTOGRAMS
from tocsin.methods.boosted.lean import GAP
from tocsin.methods.narrowing import COUNT


def scaled(step: Step, liars: frozenset[str], factor: float) -> Step:
    """The factor shrinks where it would pass what a liar's flows could add up to."""

    def answer(site: Site, arguments: Arguments) -> Integers:
        values = step.answer(site, arguments)
        if site.name not in liars:
            return values
        reach, part, values = step.reach(arguments), _false_part(step, arguments), values.copy()
        limit = reach.largest * (len(site.examples) if reach.unit == "flow" else 1)
        most = max(1, limit // int(np.abs(values[part]).max(initial=1)))
        values[part] = values[part] * np.clip(factor, -most, most)
        return values

    return replace(step, answer=answer)


def _false_part(step: Step, arguments: Arguments) -> slice:
    if step in (COUNT, GAP) or step.name.endswith(".scores"):
        return slice(0)
    if step is HISTOGRAMS:
        # The gradients, and not the hessians between them, nor the error and the vote that come last.
        return slice(1, -2, 2)
    # An update, and not the weight that follows it.
    return slice(len(arguments["parameters"])) if "parameters" in arguments else slice(None)
