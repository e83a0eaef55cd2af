"""Federated methods, the model that each gives, and training."""

from tocsin.methods.base import Method, Predictor, Progress
from tocsin.methods.fitting import fit
from tocsin.methods.model import Card, Model
from tocsin.methods.registry import find_method, make_method, method_names

__all__ = [
    "Card",
    "Method",
    "Model",
    "Predictor",
    "Progress",
    "find_method",
    "fit",
    "make_method",
    "method_names",
]
