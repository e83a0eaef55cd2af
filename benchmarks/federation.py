"""What federation costs: more sites, noise, and bad sites. Everything runs in this process.

    python benchmarks/federation.py sites  [FILE...]     3, 10, 30 and 100 sites
    python benchmarks/federation.py noise  [FILE...]     exact, epsilon 0.5, and a deployed site's defaults
    python benchmarks/federation.py poison [FILE...]     2 bad sites of 15 in groups, and of 10 under collect

The files are one labelled data set, dealt evenly; without them the traffic is synthetic. A fifth is held out.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.errors import FederationError
from tocsin.features import CLASSES, Examples
from tocsin.federation import (
    DEFAULT_RUN_EPSILON,
    Defence,
    Federation,
    LocalLink,
    Member,
    Privacy,
    Rules,
    Site,
    fingerprint,
    in_process,
)
from tocsin.federation.defence import RULES
from tocsin.methods import Model, fit
from tocsin.methods.boosted import Boosted
from tocsin.methods.sites import load_site
from tocsin.synthetic import traffic

METHOD = Boosted(family_trees=0)


def deal(whole: Examples, count: int) -> list[Site]:
    order = np.random.default_rng(0).permutation(len(whole))
    return [Site(f"{number:03}", whole.take(order[number::count])) for number in range(count)]


def error(model: Model, test: Examples) -> float:
    return 100 * float(np.mean((model.predictor.probability(test.codes, len(test)) > 0.5) != test.attack))


def sites(train: Examples, test: Examples) -> None:
    for count in (3, 10, 30, 100):
        began = time.perf_counter()
        federation = in_process(deal(train, count), METHOD.steps)
        model, seconds = fit(federation, METHOD), time.perf_counter() - began
        megabytes = federation.cost().upload_bytes_per_site / 1e6
        print(
            f"{count:3} sites: {seconds:5.1f} s, {seconds / count:.2f} s and {megabytes:.0f} MB a site, "
            f"error {error(model, test):.2f}%"
        )


def noise(train: Examples, test: Examples, runs: int = 3) -> None:
    dealt = deal(train, 3)

    def deployed(**changes: object) -> Federation:
        keys = {site.name: Ed25519PrivateKey.generate() for site in dealt}
        rules = Rules(roster={name: fingerprint(key.public_key()) for name, key in keys.items()}, **changes)
        members = (
            Member(site, steps=METHOD.steps, rules=rules, identity=keys[site.name], ledger=None) for site in dealt
        )
        return Federation(LocalLink(members), privacy=Privacy(epsilon=DEFAULT_RUN_EPSILON))

    print(f"{'exact':34}{error(fit(in_process(dealt, METHOD.steps), METHOD), test):6.2f}%")
    for title, make in {
        "epsilon 0.5": lambda: in_process(dealt, METHOD.steps, privacy=Privacy(epsilon=0.5)),
        "deployed default": deployed,
        "deployed, with features = all": lambda: deployed(features="all"),
    }.items():
        errors = [error(fit(make(), Boosted(), seed=seed), test) for seed in range(runs)]
        print(f"{title:34}{np.mean(errors):6.2f}% (from {min(errors):.2f} to {max(errors):.2f} in {runs} runs)")


def poison(train: Examples, test: Examples) -> None:
    def flipped(site: Site) -> Site:
        classes = np.where(site.examples.attack, 0, CLASSES.index("unnamed")).astype(np.uint8)
        return Site(site.name, replace(site.examples, classes=classes))

    for over, count in (("groups", 15), ("collect", 10)):
        clean = deal(train, count)
        # Answers add up over flows, so ten copies of a site's flows scale its every answer by ten.
        tenfold = [Site(site.name, Examples.join([site.examples] * 10)) for site in clean[:2]]
        attacks = {
            "clean": clean,
            "flipped": [*map(flipped, clean[:2]), *clean[2:]],
            "scaled by 10": [*tenfold, *clean[2:]],
            "both": [*map(flipped, tenfold), *clean[2:]],
        }
        print(f"\n2 of {count}, over {over}; error in %\n{'':14}" + "".join(f"{name:>14}" for name in attacks))
        trusted = train.take(np.arange(0, len(train), 50))
        guards = {"default": (None, None), "--validate": (None, trusted)}
        guards |= {rule: (Defence(rule=rule, bad=2, over=over), None) for rule in RULES}
        for title, (defence, validation) in guards.items():
            cells = []
            for dealt in attacks.values():
                try:
                    model = fit(in_process(dealt, METHOD.steps, defence=defence), METHOD, validation=validation)
                    cells.append(f"{error(model, test):.2f}{' stopped' * bool(model.card.stopped)}")
                except FederationError:
                    cells.append("refused")
            print(f"{title:14}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    trials = {trial.__name__: trial for trial in (sites, noise, poison)}
    whole = load_site("all", sys.argv[2:] or traffic(200_000, seed=0, attack_share=0.2))[0].examples
    held_out = np.random.default_rng(0).random(len(whole)) < 0.2
    for name in sys.argv[1:2] or ["sites"]:
        trials[name](whole.take(~held_out), whole.take(held_out))


if __name__ == "__main__":
    main()
