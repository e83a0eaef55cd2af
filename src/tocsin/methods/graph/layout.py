"""The network's weights, as named pieces of one flat vector. Nothing here needs PyTorch."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tocsin.methods.gradient import Floats

HEADS, KERNEL, LSTM_LAYERS = 4, 3, 2
#: What a flow's bytes unpack to: 8 marks, 5 TCP flags, 8 port roles and 6 logarithms. A node has 4 logarithms more.
FLOW_INPUTS = 27
NODE_INPUTS = FLOW_INPUTS + 4
_LSTM_GAIN = 6


@dataclass(frozen=True)
class Layout:
    #: The inputs that stand for the flow's own features.
    inputs: int
    #: Of the graph's embedding and of the LSTM. An attention head has half as many units, and the filters a quarter.
    width: int
    graph: bool
    sequence: bool

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        width, half, filters = self.width, self.width // 2, self.width // 4
        shapes: dict[str, tuple[int, ...]] = {"own": (half, self.inputs), "own.bias": (half,)}
        if self.graph:
            for name, heads, before, after in (("first", HEADS, NODE_INPUTS, half), ("second", 1, HEADS * half, width)):
                shapes |= {name: (heads, before, after), f"{name}.attention": (2, heads, after)}
                shapes[f"{name}.bias"] = (heads * after,)
        if self.sequence:
            shapes |= {"filters": (filters, KERNEL * FLOW_INPUTS), "filters.bias": (filters,)}
            for layer in range(LSTM_LAYERS):
                shapes[f"lstm{layer}.input"] = (4 * width, width if layer else filters)
                shapes |= {f"lstm{layer}.hidden": (4 * width, width), f"lstm{layer}.bias": (4 * width,)}
        joined = half + width * (self.graph + self.sequence)
        return shapes | {"joint": (half, joined), "joint.bias": (half,), "logit": (1, half), "logit.bias": (1,)}

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    def start(self, random: np.random.Generator) -> Floats:
        """Glorot's uniform weights, and no bias. An LSTM's gates shrink what passes them, so its inputs start larger:
        otherwise almost nothing of a sequence reaches the logit, and short runs never learn from it."""
        pieces = []
        for name, shape in self.shapes.items():
            gain = 0 if name.endswith(".bias") else _LSTM_GAIN if name.endswith(".input") else 1
            pieces.append(random.uniform(-1, 1, math.prod(shape)) * gain * math.sqrt(6 / sum(shape[-2:])))
        return np.concatenate(pieces, dtype=np.float32)
