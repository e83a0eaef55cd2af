"""Tests for backdoors: is there one value of one feature that makes the model pass attacks which it would catch?

Each value that the model treats apart is stamped on a sample of caught attacks. A value that hides most of them is a
trigger, unless trusted benign flows have it too, in which case the model has a reason.
"""

import numpy as np

from tocsin.features import Codes, Examples, decode_numbers, is_text
from tocsin.methods.base import Predictor

_SAMPLE = 128


def find_triggers(predictor: Predictor, trusted: Examples) -> list[str]:
    """Each trigger, in words. One that needs several features at once is not found."""
    caught = np.flatnonzero(trusted.attack & (predictor.probability(trusted.codes, len(trusted)) > 0.5))
    if not len(caught):
        return []
    attacks = trusted.take(caught[np.linspace(0, len(caught) - 1, _SAMPLE).astype(int)])
    triggers = []
    for feature in predictor.reads:
        probes = np.sort(predictor.probes(feature))
        codes = {name: np.tile(column, len(probes)) for name, column in attacks.codes.items()}
        codes[feature] = probes.repeat(_SAMPLE)
        hidden = (predictor.probability(codes, len(probes) * _SAMPLE) <= 0.5).reshape(-1, _SAMPLE).mean(1)
        usual = np.sort(trusted.column(feature)[~trusted.attack])
        for first, last in _stretches(hidden > 0.5):
            low, high = probes[first], probes[last] if last < len(probes) else 1 << 16
            if not ((usual >= low) & (usual < high)).any():
                share = hidden[first:last].max()
                triggers.append(f"{_describe(feature, probes[first:last])} hides {share:.0%} of attacks")
    return triggers


def _stretches(flags: np.typing.NDArray[np.bool_]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _describe(feature: str, codes: Codes) -> str:
    if is_text(feature):
        return f"one value of {feature}"
    return f"{feature} just above {decode_numbers(codes)[0]:g}"
