"""Why a flow was flagged: the five features that did most, in plain words."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detection.calibration import Floats
from tocsin.detection.lens import codes_for
from tocsin.detection.risk import Scorer
from tocsin.detection.sample import take
from tocsin.detection.shapley import Shares, contributions
from tocsin.features import Codes, columns_of, decode_numbers, is_text
from tocsin.features.behaviour import RULES
from tocsin.features.context import BEHAVIOUR, FROM_HOME
from tocsin.features.definitions import definition, show
from tocsin.features.trail import TRAIL_PARTS

MOST_DRIVERS = 5
_BACKGROUND = 32
_LONGEST_TEXT = 60


def drivers(
    flows: pl.DataFrame,
    codes: Mapping[str, Codes],
    odds: Floats,
    rules: NDArray[np.uint8],
    scorer: Scorer,
    usual: Mapping[str, Codes],
    explainer: Literal["shap", "lime"],
) -> list[list[dict[str, Any]]]:
    """`odds` has a row for each flow, from the model, the rules and the baseline.

    Each of the three has a share of the risk, which it deals out among its features. A driver's weight is its part.
    """
    count = len(flows)
    by_model: Shares = {}
    if scorer.model:
        predictor, known = scorer.model.predictor, len(next(iter(usual.values()), [0]))
        rows = np.linspace(0, known - 1, min(known, _BACKGROUND)).astype(int)
        whole, background = (
            {name: own.get(name, np.zeros(size, np.uint16)) for name in predictor.reads}
            for own, size in (
                (codes_for(scorer.model, codes), count),
                (take(codes_for(scorer.model, usual), rows), len(rows)),
            )
        )
        by_model = contributions(predictor, whole, background, explainer)
    by_baseline = scorer.baseline.contributions(codes, count) if scorer.baseline else {}
    strengths = odds / (1 + odds)
    strengths /= strengths.sum(axis=1, keepdims=True) + 1e-30

    @cache
    def comparison(feature: str, code: int | None) -> str:
        if feature not in usual or not len(usual[feature]):
            return ""
        if code is not None:
            share = np.mean(usual[feature] == code)
            return f"; {share:.0%} of flows here are so" if share >= 0.01 else "; under 1% of flows here are so"
        present = np.sort(usual[feature][usual[feature] > 0])
        return f"; usual here: {show(feature, decode_numbers(present)[len(present) // 2])}" if len(present) else ""

    def words(feature: str, row: int) -> str:
        if feature in TRAIL_PARTS:
            return TRAIL_PARTS[feature].words
        code, meaning = int(codes[feature][row]) if feature in codes else 0, definition(feature)
        if not code:
            return f"no {feature.partition(':')[0].removeprefix('context_').replace('_', ' ')}" + comparison(feature, 0)
        if is_text(feature):
            return meaning.phrase.format(flows[row, columns_of(feature)[0]][:_LONGEST_TEXT]) + comparison(feature, code)
        exact = feature in flows.columns and flows[feature].dtype.is_numeric() and flows[row, feature] is not None
        value = flows[row, feature] if exact else decode_numbers(codes[feature])[row]
        return meaning.phrase.format(show(feature, float(value))) + comparison(feature, code if meaning.kinds else None)

    found = []
    for row, (model, rule, baseline) in enumerate(strengths.tolist()):
        weights: Counter[str] = Counter()
        for shares, strength in ((by_model, model), (by_baseline, baseline)):
            raised = {name: float(column[row]) for name, column in shares.items() if column[row] > 0}
            total = sum(raised.values())
            weights.update({name: strength * share / total for name, share in raised.items()})
        # The rule's score is no explanation: its signs take its place, the first of them foremost.
        rule += weights.pop(BEHAVIOUR, 0)
        if odds[row, 1] > 1e-6:
            signs = [sign.feature for sign in RULES[rules[row]].signs] or ["dst_packets", FROM_HOME]
            parts = np.arange(2 * len(signs), len(signs), -1)
            weights.update(dict(zip(signs, (rule * parts / parts.sum()).tolist(), strict=True)))
        strongest = sorted(weights.items(), key=lambda item: (-item[1], item[0]))[:MOST_DRIVERS]
        found.append(
            [{"feature": name, "text": words(name, row), "weight": weight} for name, weight in strongest if weight]
        )
    return found
