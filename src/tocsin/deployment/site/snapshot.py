"""The examples of one run, kept on disk until it ends. Logs grow, and a restarted site must answer as before."""

from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from tocsin.atomic import replacing
from tocsin.errors import InputError
from tocsin.features import Examples

_FEATURE = "feature "


def save(examples: Examples, path: Path) -> None:
    arrays = {_FEATURE + name: codes for name, codes in examples.codes.items()}
    with replacing(path, private=True) as scratch:
        safetensors.numpy.save_file({**arrays, "classes": examples.classes, "weights": examples.weights}, scratch)


def load(path: Path) -> Examples:
    try:
        arrays = safetensors.numpy.load_file(path)
    except SafetensorError:
        raise InputError(f"{path} is damaged") from None
    classes, weights = arrays.pop("classes"), arrays.pop("weights")
    return Examples({name.removeprefix(_FEATURE): codes for name, codes in sorted(arrays.items())}, classes, weights)
