"""The experiments of published papers, to rerun on files that the user names.

Each module here is one study, with a function `conduct(study: Study) -> Report`.
"""

import importlib
import os
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tocsin.errors import InputError, TocsinError
from tocsin.evaluation.contenders import Contender
from tocsin.evaluation.experiment import Experiment
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Result
from tocsin.evaluation.running import run
from tocsin.flows import ReadOptions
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
    progress: Progress = quiet

    def run(self, *, also: Sequence[Contender] = (), **settings: Any) -> Result:
        """Run one experiment. `settings` are the fields of `Experiment`; the sites are the files unless given."""
        asked = {name: value for name, value in (("seeds", self.seeds), ("rows", self.rows)) if value}
        values = {"sites": list(self.files), "reading": self.reading, **settings, **asked}
        return run(check(Experiment, values, "the study"), also=also, progress=self.progress)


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
