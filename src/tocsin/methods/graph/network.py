"""The network, as functions of a flat vector of weights. This is the one module that imports PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tocsin.features.trail import AGE, FAR, KIND, MARKS, NEAR, Bytes
from tocsin.methods.gradient import Backward, Floats
from tocsin.methods.gradient.shape import in_blocks
from tocsin.methods.graph.layout import KERNEL, LSTM_LAYERS, Layout

Weights = dict[str, Tensor]


class Batch(NamedTuple):
    own: Floats
    sequences: Bytes
    graphs: Bytes


@cache
def device() -> torch.device:
    """The first CUDA device that PyTorch can see, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def score(layout: Layout, parameters: Floats, batch: Batch) -> Floats:
    """Each flow's logit."""
    with _one_thread(), torch.inference_mode():
        weights, parts = _weights(layout, _tensor(parameters)), []
        if layout.graph:
            parts.append(_once_each(lambda graphs: embed_graphs(weights, graphs), batch.graphs))
        if layout.sequence:
            parts.append(_once_each(lambda sequences: embed_sequences(weights, sequences), batch.sequences))
        # Weights that are finite, but absurd, may overflow.
        return np.asarray(_judge(weights, batch.own, parts).nan_to_num(0, 1e4, -1e4).cpu().numpy())


def learn(
    layout: Layout, parameters: Floats, batch: Batch, dropout: float, random: np.random.Generator
) -> tuple[Floats, Backward]:
    """Each flow's logit under dropout, and the way back from the loss to the parameters."""

    def thin(values: Tensor) -> Tensor:
        return values * _tensor(random.random(values.shape, np.float32) >= dropout) / (1 - dropout)

    with _one_thread(), torch.enable_grad():
        flat = _tensor(parameters).requires_grad_()
        weights, parts = _weights(layout, flat), []
        if layout.graph:
            parts.append(embed_graphs(weights, batch.graphs, thin))
        if layout.sequence:
            parts.append(embed_sequences(weights, batch.sequences))
        logits = _judge(weights, batch.own, parts)

    def backward(errors: Floats, clip: float | None) -> Floats:
        with _one_thread():
            return np.asarray(torch.autograd.grad(logits, flat, _tensor(errors))[0].cpu().numpy())

    return logits.detach().cpu().numpy(), backward


def embed_graphs(weights: Weights, graphs: Bytes, thin: Callable[[Tensor], Tensor] = lambda values: values) -> Tensor:
    """Two layers of graph attention give the source's embedding."""
    nodes, present = _unpack(graphs), _tensor(graphs[..., MARKS] > 0)
    source, near, far = nodes[:, 0], nodes[:, 1 : 1 + NEAR], torch.unflatten(nodes[:, 1 + NEAR :], 1, (NEAR, FAR))
    is_near, is_far = present[:, 1 : 1 + NEAR], torch.unflatten(present[:, 1 + NEAR :], 1, (NEAR, FAR))
    source, near = attend(weights, "first", source, near, is_near), attend(weights, "first", near, far, is_far)
    return attend(weights, "second", thin(source), thin(near), is_near) * present[:, :1]


def attend(weights: Weights, layer: str, node: Tensor, neighbours: Tensor, present: Tensor) -> Tensor:
    """One layer of Veličković and others (2018), over a node and those of its neighbours that are `present`.

    The projection is linear, so it is applied once to each head's mixture and not to every neighbour.
    """
    projection = weights[layer]
    own, other = torch.einsum("hio,sho->sih", projection, weights[f"{layer}.attention"])
    members = torch.cat([node.unsqueeze(-2), neighbours], -2)
    scores = functional.leaky_relu((node @ own).unsqueeze(-2) + members @ other, 0.2)
    absent = functional.pad(~present, (1, 0)).unsqueeze(-1)
    mixtures = scores.masked_fill(absent, -torch.inf).transpose(-1, -2).softmax(-1) @ members
    heads = torch.einsum("...hi,hio->...ho", mixtures, projection)
    return functional.elu(heads.flatten(-2) + weights[f"{layer}.bias"])


def embed_sequences(weights: Weights, sequences: Bytes) -> Tensor:
    """A causal convolution and the LSTM run from the oldest flow, and give their state at the present one."""
    lengths, everyone = np.count_nonzero(sequences[..., MARKS], axis=1), np.arange(len(sequences))
    # Past its end, a short sequence repeats the present flow. Those steps are never read.
    oldest_first = (lengths - 1 - np.arange(max(1, lengths.max()))[:, None]).clip(0)
    steps = functional.pad(_unpack(sequences[everyone, oldest_first]), (0, 0, 0, 0, KERNEL - 1, 0))
    filtered = _dense(weights, "filters", steps.unfold(0, KERNEL, 1).flatten(2)).relu()
    gates = []
    for layer in range(LSTM_LAYERS):
        bias = weights[f"lstm{layer}.bias"]
        gates += [weights[f"lstm{layer}.input"], weights[f"lstm{layer}.hidden"], bias, torch.zeros_like(bias)]
    rest = filtered.new_zeros(LSTM_LAYERS, len(sequences), gates[1].shape[1])
    states, *_ = torch.lstm(
        filtered,
        (rest, rest),
        gates,
        has_biases=True,
        num_layers=LSTM_LAYERS,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return states[_tensor(lengths - 1), _tensor(everyone)] * _tensor(lengths[:, None] > 0)


def _judge(weights: Weights, own: Floats, parts: list[Tensor]) -> Tensor:
    joined = torch.cat([_dense(weights, "own", _tensor(own)).relu(), *parts], 1)
    return _dense(weights, "logit", _dense(weights, "joint", joined).relu())


def _dense(weights: Weights, layer: str, values: Tensor) -> Tensor:
    return functional.linear(values, weights[layer], weights[f"{layer}.bias"])


def _unpack(described: Bytes) -> Tensor:
    """Each bit as 0 or 1, the role as one of eight, and the logarithms near unit size."""
    kinds = described[..., KIND : KIND + 1]
    marks, flags = np.unpackbits(described[..., MARKS : MARKS + 1], -1), np.unpackbits(kinds, -1, count=5)
    sizes = described[..., AGE:] * np.float32(1 / 32) - np.float32(1.5)
    return _tensor(np.concatenate([marks, flags, kinds % 8 == np.arange(8), sizes], -1, dtype=np.float32))


def _once_each(embed: Callable[[Bytes], Tensor], parts: Bytes) -> Tensor:
    """Embed each distinct sequence or graph once, with those of like length together."""
    rows = np.ascontiguousarray(parts).reshape(len(parts), -1)
    _, firsts, copies = np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    order = np.argsort(np.count_nonzero(parts[firsts, :, MARKS], axis=1), kind="stable")
    blocks = in_blocks(firsts[order], 128 if device().type == "cpu" else len(order))
    return torch.cat([embed(parts[block]) for block in blocks])[_tensor(np.argsort(order)[copies])]


def _weights(layout: Layout, flat: Tensor) -> Weights:
    pieces = zip(layout.shapes.items(), torch.split(flat, layout.sizes), strict=True)
    return {name: piece.view(shape) for (name, shape), piece in pieces}


def _tensor(array: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(array).to(device())


@contextmanager
def _one_thread() -> Iterator[None]:
    """The matrices are too small to share out, and a site's answer must not depend on how many cores it has."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
