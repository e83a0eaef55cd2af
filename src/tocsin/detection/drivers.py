"""Why a flow was flagged: the five features that did most, in plain words."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import islice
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
from tocsin.features.definitions import definition, phrase, show
from tocsin.features.trail import TRAIL_PARTS

MOST_DRIVERS = 5
_BACKGROUND = 32
_LONGEST_TEXT = 60
#: A value says nothing if this share of the usual flows are of its kind, or this share lie at least as far out.
_COMMON_KIND, _COMMON_TAIL = 0.05, 0.2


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
    A rule that holds names the incident, so its first sign leads.
    Values that are common at the site are passed over, unless a rule rests on them or there is nothing else to say.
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

    def code_of(feature: str, row: int) -> int:
        return int(codes[feature][row]) if feature in codes else 0

    @cache
    def comparison(feature: str, code: int) -> str | None:
        """How a value stands out from the usual ones: None if it does not, and empty if there are none."""
        if feature in TRAIL_PARTS or feature not in usual or not len(usual[feature]):
            return ""
        if not code or is_text(feature) or definition(feature).kinds:
            share = np.mean(usual[feature] == code)
            seen = f"; seen in {share:.0%} of usual flows" if share >= 0.01 else "; seen in under 1% of usual flows"
            return seen if share < _COMMON_KIND else None
        present = np.sort(usual[feature][usual[feature] > 0])
        if not len(present):
            return ""
        middle, own = (show(feature, value) for value in decode_numbers(np.array([present[len(present) // 2], code])))
        beyond = min(np.mean(present <= code), np.mean(present >= code))
        # A count of one is only the flow itself.
        alike = middle == own or (middle, own) == ("0", "1")
        return f"; usual here: {middle}" if beyond < _COMMON_TAIL and not alike else None

    def words(feature: str, row: int) -> str:
        if feature in TRAIL_PARTS:
            return TRAIL_PARTS[feature].words
        value: str | float | None
        if not code_of(feature, row):
            value = None
        elif is_text(feature):
            value = flows[row, columns_of(feature)[0]][:_LONGEST_TEXT]
        elif feature in flows.columns and flows[feature].dtype.is_numeric() and flows[row, feature] is not None:
            value = float(flows[row, feature])
        else:
            value = float(decode_numbers(codes[feature])[row])
        return phrase(feature, value) + (comparison(feature, code_of(feature, row)) or "")

    found = []
    for row, (model, rule, baseline) in enumerate(strengths.tolist()):
        weights: Counter[str] = Counter()
        for shares, strength in ((by_model, model), (by_baseline, baseline)):
            raised = {name: float(column[row]) for name, column in shares.items() if column[row] > 0}
            total = sum(raised.values())
            weights.update({name: strength * share / total for name, share in raised.items()})
        # The rule's score is no explanation: its signs take its place, the first of them foremost.
        rule += weights.pop(BEHAVIOUR, 0)
        signs: list[str] = []
        if odds[row, 1] > 1e-6:
            signs = [sign.feature for sign in RULES[rules[row]].signs] or ["dst_packets", FROM_HOME]
            parts = np.arange(2 * len(signs), len(signs), -1)
            weights.update(dict(zip(signs, (rule * parts / parts.sum()).tolist(), strict=True)))
        grounds = signs if odds[row, 1] > 1 else []
        ranked = sorted(+weights, key=lambda name: (name not in grounds[:1], -weights[name], name))
        telling = (name for name in ranked if name in grounds or comparison(name, code_of(name, row)) is not None)
        strongest = list(islice(telling, MOST_DRIVERS)) or ranked[:MOST_DRIVERS]
        found.append([{"feature": name, "text": words(name, row), "weight": weights[name]} for name in strongest])
    return found
