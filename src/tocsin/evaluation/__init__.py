"""Compare methods with each other and with honest baselines, and write the comparison as a report."""

from tocsin.evaluation.central import Central, Matrix
from tocsin.evaluation.contenders import Contender, Outcome, Trial
from tocsin.evaluation.experiment import Deal, Entry, Experiment, Poison, Split
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Plot, Result, Score, Series, Table
from tocsin.evaluation.running import evaluate, run
from tocsin.evaluation.sketch import Sketch
from tocsin.evaluation.studies import Study, run_study, study_names

__all__ = [
    "Central",
    "Contender",
    "Deal",
    "Entry",
    "Experiment",
    "Matrix",
    "Outcome",
    "Plot",
    "Poison",
    "Report",
    "Result",
    "Score",
    "Series",
    "Sketch",
    "Split",
    "Study",
    "Table",
    "Trial",
    "evaluate",
    "run",
    "run_study",
    "study_names",
]
