"""Flows as they look to a model that was trained under an anonymisation policy, in training and in scoring."""

from collections.abc import Iterable

import polars as pl

from tocsin.anonymization import Anonymizer, Policy, been_through
from tocsin.features.context import BEHAVIOUR, CONTEXT, Context
from tocsin.flows.networks import PRIVATE_NETWORKS, Network


class View:
    """It needs no key, and gives the same features whether or not the flows have been through the policy already."""

    def __init__(self, policy: Policy, home: Iterable[Network] = PRIVATE_NETWORKS, *, trail: bool = False) -> None:
        self.policy, home = policy, tuple(home)
        self._coarsen = Anonymizer(policy.for_model(), home=home)
        self.context = Context(home, trail=trail)

    def see(self, flows: pl.DataFrame) -> pl.DataFrame:
        """The coarsened flows, with the context that coarsened flows give. They are remembered.

        Context that flows bring with them would give exact times and sizes back, unless it was worked out after the
        policy. The verdict of the behaviour rules is left out, so that a detector can run them on the finer flows.
        """
        done = been_through(self.policy, flows)
        held = [flows[name].set(~done, None) for name in CONTEXT if name in flows]
        # Zero trust's scores tell no address, time or size.
        held += [column for column in flows if column.name.startswith("context_zt_")]
        return self.context.see(self._coarsen(flows, done).with_columns(held)).flows.drop(BEHAVIOUR)

    def recall(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Some flows that were scored earlier, coarsened, with the context that they hold. For explanations."""
        coarse = self._coarsen(flows, been_through(self.policy, flows))
        return coarse.with_columns(flows.select(pl.col("^context_.*$")))
