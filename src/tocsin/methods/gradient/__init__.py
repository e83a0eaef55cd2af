"""Federated gradient descent, for any model that is a `Shape`.

A method lists `steps_of(ItsShape)`, inherits the settings of `Plan`, and calls `descend`.
"""

from tocsin.methods.gradient.descent import Fitted, Report, descend, left_out_scores
from tocsin.methods.gradient.plan import Plan
from tocsin.methods.gradient.scores import Scores
from tocsin.methods.gradient.shape import Backward, Floats, Learner, Rows, Shape, floats
from tocsin.methods.gradient.site import TAG, steps_of

__all__ = [
    "TAG",
    "Backward",
    "Fitted",
    "Floats",
    "Learner",
    "Plan",
    "Report",
    "Rows",
    "Scores",
    "Shape",
    "descend",
    "floats",
    "left_out_scores",
    "steps_of",
]
