"""Faults in the data that flatter a score: duplicates, conflicting labels and columns that give the label away."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.evaluation.contenders import attack_share
from tocsin.evaluation.corpus import Corpus, Rows
from tocsin.evaluation.results import Audit, Giveaway
from tocsin.features import columns_of

#: A column gives the label away when it alone reaches this balanced accuracy.
GIVES_AWAY = 0.95
_ANSWERS = ("label", "family", "attack_name", "label_weight")
_BANDS = 256
_MOST_FLOWS = 200_000


def audit(corpus: Corpus, folds: list[tuple[Rows, Rows]]) -> Audit:
    used = np.concatenate(folds[0])
    twins, attack = corpus.twins[used], corpus.examples.attack[used]
    flows, attacks = np.bincount(twins), np.bincount(twins, attack).astype(int)
    rarer = np.minimum(attacks, flows - attacks)
    return Audit(
        flows=len(used),
        tested=sum(len(test) for _, test in folds),
        duplicates=len(used) - int(np.count_nonzero(flows)),
        across_split=sum(int(np.isin(corpus.twins[test], corpus.twins[train]).sum()) for train, test in folds),
        conflicting=int(flows[rarer > 0].sum()),
        forced_errors=int(rarer.sum()),
        columns=_giveaways(corpus, used),
    )


def fresh(corpus: Corpus, train: Rows, test: Rows) -> NDArray[np.bool_]:
    """Which test flows repeat neither a training flow nor an earlier test flow."""
    first = np.zeros(len(test), bool)
    first[np.unique(corpus.twins[test], return_index=True)[1]] = True
    return first & ~np.isin(corpus.twins[test], corpus.twins[train])


def _giveaways(corpus: Corpus, used: Rows) -> list[Giveaway]:
    """Each column's rule is learnt on a random half of the flows and tried on the other half."""
    rows = np.random.default_rng(0).permutation(used)[:_MOST_FLOWS]
    learnt, tried = corpus.examples.attack[rows[::2]], corpus.examples.attack[rows[1::2]]
    if tried.all() or not tried.any():
        return []
    read = {column for feature in corpus.examples.codes for column in columns_of(feature)}
    found = []
    for column in corpus.flows.drop(_ANSWERS)[rows]:
        if not column.count() or column.dtype.is_nested():
            continue
        best = 0.0
        for keys in _groupings(column):
            flagged = attack_share(keys[::2], learnt, keys[1::2]) > learnt.mean()
            best = max(best, float(flagged[tried].mean() + 1 - flagged[~tried].mean()) / 2)
        found.append(Giveaway(column=column.name, accuracy=best, read=column.name in read))
    return sorted(found, key=lambda giveaway: -giveaway.accuracy)


def _groupings(column: pl.Series) -> list[Rows]:
    """By exact value, which finds an attacker's address; and by band, which finds a stretch of ids or of time."""
    exact, order = (column.rank(way).fill_null(0).to_numpy().astype(np.intp) for way in ("dense", "max"))
    return [exact, -(-order * min(_BANDS, len(column) // 40 + 2) // len(column))]
