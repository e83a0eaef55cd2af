"""Arrays and JSON in one safetensors container: the form of model files and of messages. Nothing in it is executed."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

_KEY = "tocsin"


def pack(fields: Mapping[str, Any]) -> bytes:
    """Each value is an array or something that JSON can hold. The same fields always give the same bytes."""
    arrays = {name: np.ascontiguousarray(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in fields.items() if name not in arrays}
    return safetensors.numpy.save(arrays, {_KEY: json.dumps(others, sort_keys=True, allow_nan=False)})


def unpack(content: bytes) -> dict[str, Any]:
    """Raises ValueError if `pack` did not make `content`."""
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return {**json.loads(header["__metadata__"][_KEY]), **arrays}
    except (SafetensorError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a Tocsin container") from error
