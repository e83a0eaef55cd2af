"""The experiments of published papers, to rerun on files that the user names.

Each module here is one study, with a function `conduct(study: Study) -> Report`.
"""

import importlib
import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.errors import InputError, TocsinError
from tocsin.evaluation.contenders import Contender, Trial
from tocsin.evaluation.corpus import Corpus
from tocsin.evaluation.dealing import draw
from tocsin.evaluation.experiment import Experiment
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Result
from tocsin.evaluation.running import notes_on_skips, run, trials
from tocsin.flows import ReadOptions, Tally, read
from tocsin.methods import Progress
from tocsin.methods.fitting import quiet
from tocsin.settings import check


@dataclass(frozen=True)
class Study:
    """What the user gave a study."""

    files: Sequence[Path]
    reading: ReadOptions = field(default_factory=ReadOptions)
    #: In place of the study's own number of seeds, and of all the rows.
    seeds: int | None = None
    rows: int | None = None
    #: Cut what takes longest. The report must say what was cut.
    quick: bool = False
    progress: Progress = quiet

    def run(self, *, also: Sequence[Contender] = (), **settings: Any) -> Result:
        """Run one experiment. `settings` are the fields of `Experiment`; the sites are the files unless given."""
        return run(self._experiment(settings), also=also, progress=self.progress)

    def trial(self, **settings: Any) -> Trial:
        """The sites and split that `run` would use first, for an experiment on the training flows alone."""
        experiment = self._experiment(settings)
        corpus = Corpus.load(experiment)
        return next(trials(corpus, experiment, draw(corpus, experiment, experiment.seeds[0])))

    def read(self, path: Path) -> tuple[pl.DataFrame, list[str]]:
        """A file's flows, for a study that prepares them as its paper did, and notes on what was skipped."""
        flows = read(path, self.reading, tally := Tally())
        return flows, list(notes_on_skips(path.name, tally))

    def _experiment(self, settings: Mapping[str, Any]) -> Experiment:
        asked = {name: value for name, value in (("seeds", self.seeds), ("rows", self.rows)) if value}
        # Sites that a study gives are flows that it has read already, so the reading options are not applied again.
        files = {} if "sites" in settings else {"sites": list(self.files), "reading": self.reading}
        values = {**files, **settings, **asked}
        return check(Experiment, values, "the study")


def study_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def run_study(name: str, files: Sequence[str | os.PathLike[str]], **options: Any) -> Report:
    """`options` are the fields of `Study`."""
    if name not in study_names():
        raise TocsinError(f"there is no study {name!r}; choose from {', '.join(study_names())}")
    paths = [Path(file) for file in files]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist")
    report: Report = importlib.import_module(f"{__name__}.{name}").conduct(Study(paths, **options))
    return report
