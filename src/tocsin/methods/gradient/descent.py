"""The hub half: FedAvg and FedProx over fixed-point sums, or noisy gradient descent when each flow is protected."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from tocsin.errors import FederationError, PoisonError
from tocsin.federation import Federation, Integers
from tocsin.methods.gradient.optimisers import optimiser
from tocsin.methods.gradient.plan import Local, Plan
from tocsin.methods.gradient.scores import Scores
from tocsin.methods.gradient.shape import Floats, Shape, under
from tocsin.methods.gradient.site import NOTE, SCALE, TAG, Request, steps_of

#: Called with the rounds done and the rounds in all.
Report = Callable[[int, int], None]
_CHECKPOINT_EVERY = 10
_FIRST_RESOLUTION = 1e-3


@dataclass(frozen=True, eq=False)
class Fitted:
    parameters: Floats
    rounds: int
    #: On the sites' held-out flows, if they are enough to tell.
    scores: Scores | None = None
    #: The slope and intercept to apply to the logit.
    calibration: tuple[float, float] = (1.0, 0.0)


def descend(
    federation: Federation,
    shape: Shape,
    plan: Plan,
    *,
    seed: int,
    share: float,
    report: Report,
    mu: float = 0.0,
    targets: Sequence[int] = (0,),
    without: int | None = None,
) -> Iterator[Fitted]:
    """Yields the parameters every few rounds, and last the ones to keep. A noisy run spends `share` of its budget."""
    plan.require(federation, type(shape))
    if federation.size == 1:
        # A site that is alone has no one to take turns with. Sitting rounds out would weaken every baseline.
        plan = plan.model_copy(update={"site_share": 1.0})
    request = Request(
        **plan.model_dump(include=set(Local.model_fields)), targets=tuple(targets), without=without, mu=mu
    )
    run = _Run(federation, shape, plan, request, seed)
    rounds = plan.noisy_rounds if federation.privacy else plan.rounds
    if not federation.privacy:
        descent = run.averaged(None)
    elif federation.privacy.unit == "site":
        descent = run.averaged(share / rounds)
    else:
        descent = run.summed(share / rounds)
    validates = request.targets == (0,) and plan.holdout and not federation.privacy
    best = None
    for number, parameters in zip(range(1, rounds + 1), descent, strict=False):
        report(number, rounds)
        checkpoint = number % _CHECKPOINT_EVERY == 0 or number == rounds
        scores = run.scores(parameters) if validates and (plan.patience or checkpoint) else None
        if scores and not scores.telling and not federation.defence:
            # The same flows are held out every round, so they will never be enough.
            validates = False
        latest = Fitted(parameters, number, scores if scores and scores.telling else None)
        if best is None or not plan.patience or _merit(latest, plan) >= _merit(best, plan):
            best = latest
        stops = 0 < plan.patience <= number - best.rounds
        if checkpoint or stops:
            yield replace(best, calibration=best.scores.platt()) if plan.calibrate and best.scores else best
        if stops:
            report(rounds, rounds)
            return


def left_out_scores(
    federation: Federation, shape: Shape, plan: Plan, *, seed: int, report: Report, mu: float = 0.0
) -> list[Scores]:
    """For each site in the order of their names, how a model trained by the others does on all its flows."""
    if federation.privacy or federation.defence or federation.size < 2:
        raise FederationError("leaving one site out needs two sites or more, exact sums and no robust rule")
    results = []
    for place, (tag,) in enumerate(federation.collect(TAG, {})):
        *_, fitted = descend(federation, shape, plan, seed=seed, share=0, report=report, mu=mu, without=int(tag))
        request = Request(holdout=plan.holdout, without=int(tag), rated=True)
        answers = federation.collect(steps_of(type(shape)).scores, _question(shape, request, fitted.parameters))
        results.append(Scores.summed(answers[place]).calibrated(*fitted.calibration))
    return results


def _merit(fitted: Fitted, plan: Plan) -> tuple[float, ...]:
    if not fitted.scores:
        return ()
    return (-fitted.scores.loss,) if plan.stop_on == "loss" else (fitted.scores.macro_f1, fitted.scores.pr_auc)


def _question(shape: Shape, request: Request, parameters: Floats) -> dict[str, Any]:
    return {**under("shape", shape.fields()), "request": request.model_dump(mode="json"), "parameters": parameters}


class _Run:
    def __init__(self, federation: Federation, shape: Shape, plan: Plan, request: Request, seed: int) -> None:
        self._federation, self._shape, self._plan, self._request, self._seed = federation, shape, plan, request, seed
        self._steps = steps_of(type(shape))
        self._start = shape.start(np.random.default_rng(seed))
        census = federation.census
        self._flows = max(1, int(census.sum() if request.targets == (0,) else census[list(request.targets)].sum()))

    def scores(self, parameters: Floats) -> Scores:
        return Scores.summed(
            self._federation.sum(self._steps.scores, _question(self._shape, self._request, parameters))
        )

    def averaged(self, share: float | None) -> Iterator[Floats]:
        """Each round, sites train from the hub's parameters. With noise they weigh alike, and are clipped harder."""
        plan, parameters, step = self._plan, self._start, None
        # A span that is too narrow only shortens the first update. One that is too wide rounds it to noise.
        span = min(plan.clip, self._request.levels * _FIRST_RESOLUTION)
        changes: dict[str, Any] = {"flows": self._flows, "span": span, "rated": plan.attention < 1}
        if share:
            changes = {"clip": plan.noisy_clip, "span": plan.noisy_clip, "holdout": 0.0}
        for number in count():
            request = self._request.model_copy(update={**changes, "seed": (self._seed, number)})
            total = self._total(_question(self._shape, request, parameters), share) / request.levels
            update = total[: len(parameters)] * request.span
            weight = self._federation.size * plan.site_share if share else total[len(parameters) :][:NOTE].mean()
            if weight > 0:
                # Adam must not magnify noise, nor the error of rounding.
                blur = max(3 * self._federation.deviation, 1) * request.span / request.levels / weight
                step = step or optimiser(plan.hub_optimiser, plan.hub_rate, len(parameters), blur + 1e-7)
                parameters = parameters - step((-update / weight).astype(np.float32))
                if plan.bits <= 16 and not share:
                    # Few bits go further over a narrow span. It shrinks slowly, as sites' updates come to cancel.
                    largest = 4 * float(np.abs(update).max())
                    changes["span"] = min(plan.clip, max(largest, request.span * (0.9 if number else 1e-3)))
            elif weight < 0:
                raise PoisonError("the sites' weights sum to less than zero: a site sent a false answer")
            elif plan.site_share == 1 and request.without is None:
                raise FederationError("no site has flows of both classes; set one_class_sites=train")
            yield parameters

    def _total(self, question: dict[str, Any], share: float | None) -> Integers:
        if self._plan.attention == 1:
            return self._federation.sum(self._steps.update, question, share=share)
        answers = np.array(self._federation.collect(self._steps.update, question))
        trained = answers[answers[:, -2 * NOTE : -NOTE].any(1)]
        best_first = trained[np.argsort(-trained[:, -NOTE:].sum(1), kind="stable")]
        return np.asarray(best_first[: math.ceil(self._plan.attention * len(trained) - 1e-9)].sum(0))

    def summed(self, share: float) -> Iterator[Floats]:
        """Each round takes one step along the noisy sum of every flow's clipped gradient."""
        plan, parameters, step = self._plan, self._start, None
        changes = {"clip": plan.noisy_clip, "holdout": 0.0}
        if plan.balanced:
            benign = int(self._federation.census[0])
            changes["attack_cost"] = float(np.clip(plan.attack_cost * benign / max(1, self._flows - benign), 1e-3, 1e3))
        request, unit = self._request.model_copy(update=changes), plan.noisy_clip / SCALE / self._flows
        while True:
            total = self._federation.sum(self._steps.gradient, _question(self._shape, request, parameters), share=share)
            floor = 3 * unit * self._federation.deviation
            step = step or optimiser("adam", plan.noisy_rate, len(parameters), floor)
            parameters = parameters - step((unit * total + 2 * plan.l2 * parameters).astype(np.float32))
            yield parameters
