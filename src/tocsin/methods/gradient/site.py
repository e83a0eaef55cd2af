"""The site half: a locally trained update, a sum of clipped gradients, and validation counts."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tocsin.features import CLASSES, FULL_WEIGHT
from tocsin.federation import Arguments, Integers, Reach, Site, Step
from tocsin.federation.question import MOST_FLOWS
from tocsin.methods.gradient.optimisers import optimiser
from tocsin.methods.gradient.plan import Local, Positive, Strength
from tocsin.methods.gradient.scores import CELLS, Scores, sigmoid
from tocsin.methods.gradient.shape import Floats, Learner, Rows, Shape, floats, in_blocks, within
from tocsin.methods.gradient.threads import one_thread
from tocsin.methods.holdout import hold_out
from tocsin.packing import pack

#: A flow's clipped gradient is this long, in whole numbers.
SCALE = 1 << 14
#: A site's weight and its ROC-AUC are each spread over this many values, so that they survive few bits.
NOTE = 32


class Request(Local):
    """The part of a question that is not the model."""

    #: The classes to tell apart, or (0,) for attack against benign.
    targets: tuple[int, ...] = Field(default=(0,), min_length=1, max_length=len(CLASSES))
    seed: tuple[int, int] = (0, 0)
    #: FedProx's pull towards the hub's parameters.
    mu: Strength = 0.0
    #: A site's update is weighted by its share of this many flows. With None, sites weigh alike and send no notes.
    flows: int | None = Field(default=None, ge=1)
    #: The largest value that the update's bits must hold.
    span: Positive = 1.0
    rated: bool = False
    #: The tag of a site that sits this run out.
    without: int | None = None

    @property
    def levels(self) -> int:
        return (1 << (self.bits - 1)) - 1


class Steps(NamedTuple):
    update: Step
    gradient: Step
    scores: Step


@dataclass(frozen=True)
class _Task:
    learner: Learner
    #: Each flow's place in the targets, and how far its label is trusted.
    labels: NDArray[np.int8]
    trust: Floats
    training: Rows
    held: Rows


def _read(kind: type[Shape], arguments: Arguments) -> tuple[Shape, Request]:
    shape, request = kind.checked(within("shape", arguments)), Request.model_validate(arguments["request"])
    if shape.outputs != len(request.targets) or not all(0 <= target < len(CLASSES) for target in request.targets):
        raise ValueError("the targets do not fit the model")
    floats(arguments["parameters"], shape.size)
    return shape, request


def _open(kind: type[Shape], site: Site, arguments: Arguments) -> tuple[_Task, Request, Floats]:
    request = Request.model_validate(arguments["request"])
    key = pack({**within("shape", arguments), "task": [kind.name, request.targets, request.holdout]})
    if site.memory.get("gradient.key") != key:
        examples, places = site.examples, np.full(len(CLASSES), -1, np.int8)
        places[list(request.targets)] = range(len(request.targets))
        labels = examples.attack.astype(np.int8) if request.targets == (0,) else places[examples.classes]
        training, held = (rows[labels[rows] >= 0] for rows in hold_out(examples, request.holdout))
        learner = _read(kind, arguments)[0].learner(examples)
        trust = (examples.weights / FULL_WEIGHT).astype(np.float32)
        site.memory |= {"gradient.key": key, "gradient": _Task(learner, labels, trust, training, held)}
    return site.memory["gradient"], request, np.array(arguments["parameters"])


def slopes(logits: Floats, labels: NDArray[np.int8], local: Local) -> Floats:
    """The derivative of each flow's loss by its logits: sigmoid for one output, softmax for more."""
    if logits.shape[1] == 1:
        errors = sigmoid(logits) - labels[:, None].astype(np.float32)
        doubt = np.abs(errors)
        errors[labels == 1] *= local.attack_cost
    else:
        errors = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -60))
        errors /= errors.sum(1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        doubt = -errors.min(1, keepdims=True)
    if local.focal:
        doubt = doubt.clip(1e-6, 1 - 1e-6)
        errors *= doubt**local.focal * (1 - local.focal * (1 - doubt) * np.log1p(-doubt) / doubt)
    return np.asarray(errors)


def _gradient(
    task: _Task, local: Local, parameters: Floats, rows: Rows, random: np.random.Generator | None, clip: float | None
) -> Floats:
    logits, backward = task.learner(parameters, rows, random)
    return backward(slopes(logits, task.labels[rows], local) * task.trust[rows, None], clip)


def _batches(task: _Task, local: Local, random: np.random.Generator) -> Iterator[Rows]:
    rows, labels = task.training, task.labels[task.training]
    odds = 1 / np.bincount(labels)[labels] if local.balanced else None
    for _ in range(local.local_epochs):
        count = min(len(rows), local.epoch_flows)
        drawn = random.choice(rows, count, False) if odds is None else random.choice(rows, count, p=odds / odds.sum())
        yield from np.array_split(drawn, -(-count // local.batch))


def _scores(task: _Task, parameters: Floats, rows: Rows) -> Scores:
    logits = [task.learner(parameters, block, None)[0][:, 0] for block in in_blocks(rows)]
    return Scores.of(np.concatenate([np.zeros(0), *logits]), task.labels[rows] == 1)


def _digest(site: Site) -> int:
    """Of a site's flows. It gives each site its own random draws, whatever the site is called."""
    if "gradient.digest" not in site.memory:
        digest = hashlib.sha256(site.examples.classes.tobytes())
        for _, column in sorted(site.examples.codes.items()):
            digest.update(column.tobytes())
        site.memory["gradient.digest"] = int.from_bytes(digest.digest()[:16])
    return int(site.memory["gradient.digest"])


def _tag(site: Site) -> int:
    return int.from_bytes(hashlib.sha256(f"{_digest(site)} {site.name}".encode()).digest()[:5])


#: A number that stands for a site. The hub learns it only by `collect`, so only then can it leave that site out.
TAG = Step(
    "gradient.tag",
    lambda site, _: np.array([_tag(site)]),
    lambda _: Reach(size=1, largest=1 << 40, norm=1 << 40, unit="site"),
)


def _update_reach(kind: type[Shape], arguments: Arguments) -> Reach:
    """Local training lets one flow move the whole update, so the unit is the site."""
    shape, request = _read(kind, arguments)
    notes = 2 * NOTE * bool(request.flows)
    norm = request.levels * math.hypot(request.clip / request.span, math.sqrt(notes)) + math.sqrt(shape.size + notes)
    return Reach(size=shape.size + notes, largest=request.levels, norm=norm, unit="site")


@one_thread()
def _update(kind: type[Shape], site: Site, arguments: Arguments) -> Integers:
    task, request, start = _open(kind, site, arguments)
    random = np.random.default_rng([*request.seed, _digest(site)])
    least_classes = 2 if request.one_class_sites == "evaluate" else 1
    drawn = random.random() < request.site_share and request.without != _tag(site)
    if not drawn or np.count_nonzero(np.bincount(task.labels[task.training])) < least_classes:
        return np.zeros(len(start) + 2 * NOTE * bool(request.flows), np.int64)
    parameters, step = start.copy(), optimiser(request.optimiser, request.learning_rate, len(start))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in _batches(task, request, random):
            gradient = _gradient(task, request, parameters, rows, random, None)
            gradient /= len(rows)
            if request.l2:
                gradient += 2 * request.l2 * parameters
            parameters -= step(gradient)
            if request.mu:
                # The proximal term's own minimiser, which is stable at any learning rate.
                parameters = start + (parameters - start) / (1 + 2 * request.mu * request.learning_rate)
    if not np.isfinite(parameters).all():
        parameters = start
    weight = min(1, len(task.training) / request.flows) if request.flows else 1
    update = parameters.astype(np.float64) - start
    update *= weight * request.clip / max(request.clip, float(np.linalg.norm(update)))
    values = (update / request.span).clip(-1, 1) * request.levels + random.random(len(update))
    if request.flows:
        rating = (
            _scores(task, parameters, task.held if len(task.held) else task.training).roc_auc if request.rated else 0
        )
        values = np.append(values, np.array([[weight], [rating]]) * request.levels + (np.arange(NOTE) + 0.5) / NOTE)
    return np.asarray(np.floor(values).clip(-request.levels, request.levels), np.int64)


def _gradient_reach(kind: type[Shape], arguments: Arguments) -> Reach:
    shape, request = _read(kind, arguments)
    if not kind.per_flow or request.holdout:
        raise ValueError("one flow could move other flows' gradients")
    # The margins are for single precision, and for rounding the sum.
    return Reach(size=shape.size, largest=2 * SCALE, norm=1.01 * SCALE + math.sqrt(shape.size))


@one_thread()
def _summed_gradient(kind: type[Shape], site: Site, arguments: Arguments) -> Integers:
    """Nothing here may depend on the site's other flows: no sampling, no balancing, no look at its classes."""
    task, request, parameters = _open(kind, site, arguments)
    total = np.zeros(len(parameters))
    for rows in in_blocks(task.training):
        total += _gradient(task, request, parameters, rows, None, request.clip)
    return np.asarray(np.rint(total * (SCALE / request.clip)), np.int64)


def _scores_reach(kind: type[Shape], arguments: Arguments) -> Reach:
    _read(kind, arguments)
    return Reach(size=2 * CELLS, largest=MOST_FLOWS, norm=MOST_FLOWS, unit="site")


@one_thread()
def _held_out_scores(kind: type[Shape], site: Site, arguments: Arguments) -> Integers:
    """A site that sits the run out scores all its flows when it is asked to rate the result, and none before."""
    task, request, parameters = _open(kind, site, arguments)
    rows = task.held
    if request.without == _tag(site):
        rows = np.append(task.training, rows) if request.rated else rows[:0]
    return _scores(task, parameters, rows).counts.ravel()


@cache
def steps_of(kind: type[Shape]) -> Steps:
    return Steps(
        Step(f"{kind.name}.update", partial(_update, kind), partial(_update_reach, kind)),
        Step(f"{kind.name}.gradient", partial(_summed_gradient, kind), partial(_gradient_reach, kind)),
        Step(f"{kind.name}.scores", partial(_held_out_scores, kind), partial(_scores_reach, kind)),
    )
