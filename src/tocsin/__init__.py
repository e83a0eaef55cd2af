"""Federated network intrusion detection.

>>> model = tocsin.train(["north/", "south/", "east/"]).model
>>> incidents = tocsin.detect("conn.log", model)

Each name is imported when it is first used, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.anonymization import anonymize
    from tocsin.detection import detect, score
    from tocsin.evaluation import evaluate
    from tocsin.flows import ReadOptions
    from tocsin.flows import read as read_flows
    from tocsin.methods import Model
    from tocsin.training import train

__all__ = ["Model", "ReadOptions", "TocsinError", "anonymize", "detect", "evaluate", "read_flows", "score", "train"]

_HOMES = {
    "Model": "methods.Model",
    "ReadOptions": "flows.ReadOptions",
    "anonymize": "anonymization.anonymize",
    "detect": "detection.detect",
    "evaluate": "evaluation.evaluate",
    "read_flows": "flows.read",
    "score": "detection.score",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package, attribute = _HOMES[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{package}"), attribute)


def __dir__() -> list[str]:
    return __all__
