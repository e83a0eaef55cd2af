"""What four sites gain by training together, shown on synthetic traffic."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tocsin import flows as flow_tables
from tocsin.demo.folder import filling
from tocsin.demo.home import has_home, make_home
from tocsin.detection import score
from tocsin.detection.thresholds import DEFAULT
from tocsin.methods import Model, Progress
from tocsin.site import Home, Query
from tocsin.synthetic.attacks import ATTACKS
from tocsin.synthetic.generator import traffic
from tocsin.synthetic.zeek import write_zeek
from tocsin.training import train

#: Each site, and the attacks on its training day.
SITES = {
    "hospital": ("scan", "password_guessing"),
    "university": ("scan", "flood"),
    "factory": ("command_and_control", "exfiltration"),
    "council": ("password_guessing", "command_and_control"),
}
_MODEL = "shared.model"


@dataclass(frozen=True)
class Flagged:
    """Of some `flows` on the later day, how many the site's own model flagged, and how many the shared one did."""

    flows: int
    alone: int
    shared: int

    def __add__(self, other: "Flagged") -> "Flagged":
        return Flagged(self.flows + other.flows, self.alone + other.alone, self.shared + other.shared)


_NONE = Flagged(0, 0, 0)


@dataclass(frozen=True)
class SiteResult:
    name: str
    training_log: Path
    later_log: Path
    trained_on: tuple[str, ...]
    attacks: dict[str, Flagged]
    #: Flagged benign flows are false alarms.
    benign: Flagged


@dataclass(frozen=True)
class Demo:
    seed: int
    model: Path
    sums: int
    upload_bytes_per_site: int
    sites: list[SiteResult]
    #: The first site's home, for the console.
    home: Path
    #: What the shared model found there on the later day, the riskiest first.
    incidents: pl.DataFrame

    def attacks(self, *, seen: bool) -> Flagged:
        """The total over all sites of the families that each had, or had not, seen on its training day."""
        parts = (
            flagged
            for site in self.sites
            for family, flagged in site.attacks.items()
            if (family in site.trained_on) == seen
        )
        return sum(parts, _NONE)

    @property
    def benign(self) -> Flagged:
        return sum((site.benign for site in self.sites), _NONE)

    def report(self) -> dict[str, Any]:
        """The result as plain data, for JSON."""
        return {
            "synthetic": True,
            "seed": self.seed,
            "model": str(self.model),
            "home": str(self.home),
            "sums": self.sums,
            "upload_bytes_per_site": self.upload_bytes_per_site,
            "seen_attacks": asdict(self.attacks(seen=True)),
            "unseen_attacks": asdict(self.attacks(seen=False)),
            "benign": asdict(self.benign),
            "sites": [
                asdict(site) | {"training_log": str(site.training_log), "later_log": str(site.later_log)}
                for site in self.sites
            ],
            "incidents": json.loads(self.incidents.write_json()),
        }


def run(
    folder: str | os.PathLike[str], *, seed: int = 0, flows: int = 30_000, progress: Progress | None = None
) -> Demo:
    """Write two days of `flows` flows for each site, train on the first, alone and together, and test on the second.

    `folder` receives the logs, the shared model and a home. Files there that no earlier run wrote are never replaced,
    and a home is kept as it is, since people give verdicts in it.
    """
    folder = Path(folder)
    report = progress or (lambda stage, done, total: None)
    training_logs = {name: f"{name}-labelled.log" for name in SITES}
    later_logs = {name: f"{name}-later.log" for name in SITES}
    home = folder / (f"home-{seed}" if seed else "home")
    made_before = has_home(home)
    with filling(folder, [*training_logs.values(), *later_logs.values(), _MODEL]) as scratch:
        truth = {}
        for site, (name, attacks) in enumerate(SITES.items()):
            report("Making up four sites' traffic", site, len(SITES))
            write_zeek(traffic(flows, seed=seed, site=site, attacks=attacks), scratch / training_logs[name])
            later = traffic(flows, seed=seed, site=site, day=2)
            write_zeek(later, scratch / later_logs[name], labelled=False)
            truth[name] = later["detailedlabel"]
        report("Making up four sites' traffic", len(SITES), len(SITES))

        training = train([scratch / log for log in training_logs.values()], seed=seed, progress=progress)
        training.model.save(scratch / _MODEL)

        sites, own_models = [], []
        for site, (name, attacks) in enumerate(SITES.items()):
            report("Training each site alone, to compare", site, len(SITES))
            alone = train([scratch / training_logs[name]], seed=seed).model
            own_models.append(alone)
            caught, benign = _compare(scratch / later_logs[name], truth[name], alone, training.model)
            sites.append(
                SiteResult(name, folder / training_logs[name], folder / later_logs[name], attacks, caught, benign)
            )
    days = [flow_tables.read(traffic(flows, seed=seed, site=0, day=day)) for day in (1, 2)]
    if not made_before:
        report("Watching the first site, for the console", 0, 1)
        trial = train([site.training_log for site in sites], method="logistic", seed=seed).model
        make_home(home, days[0], days[1], [own_models[0], training.model], trial)
    with Home(home) as opened:
        later_day = Query(since=days[1].select(pl.col("start").min()).item())
        incidents = opened.incidents.find(later_day, limit=opened.incidents.count())
    return Demo(seed, folder / _MODEL, training.sums, training.upload_bytes_per_site, sites, home, incidents)


def _compare(log: Path, truth: pl.Series, alone: Model, shared: Model) -> tuple[dict[str, Flagged], Flagged]:
    """Count the flagged flows of each attack, and those that are benign."""
    flags = [score(log, model)["probability"] > DEFAULT for model in (alone, shared)]

    def count(family: str | None) -> Flagged:
        rows = truth.eq_missing(family)
        return Flagged(*(int(chosen.sum()) for chosen in (rows, rows & flags[0], rows & flags[1])))

    return {family: count(family) for family in ATTACKS}, count(None)
