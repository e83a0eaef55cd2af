"""Anonymised flows carry their policy with them, whatever container they are copied into."""

from collections.abc import Iterable, Iterator

import polars as pl
from pydantic import ValidationError

from tocsin.anonymization.fields import POLICY_ID, POLICY_TEXT
from tocsin.anonymization.policy import Policy, fixed_presets
from tocsin.errors import InputError

_MARK = r"^p[0-9a-f]{11}$"


def with_policy(policy: Policy, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same batches, with the whole policy written on the first row."""
    text: str | None = policy.model_dump_json()
    for flows in batches:
        yield flows.with_columns(pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(text, pl.String)).alias(POLICY_TEXT))
        text = None if len(flows) else text


class Recorded:
    """The policies that some flows have been through."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._texts: set[str] = set()

    def note(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Returns the flows, so that it can be mapped over a stream."""
        if flows.schema.get(POLICY_ID) == pl.String:
            marks = flows[POLICY_ID].unique().drop_nulls()
            self._ids.update(marks := marks.filter(marks.str.contains(_MARK)))
            if len(marks) and flows.schema.get(POLICY_TEXT) == pl.String:
                self._texts.update(flows[POLICY_TEXT].drop_nulls().unique())
        return flows

    def policy(self) -> Policy | None:
        """The one policy, as far as a model can tell policies apart."""
        if not self._ids:
            return None
        try:
            policies = [*fixed_presets().values(), *map(Policy.model_validate_json, self._texts)]
        except ValidationError:
            raise InputError("the flows' record of their policy is damaged; name the policy with --anonymize") from None
        known = {policy.id: policy for policy in policies if not policy.unmeasured}
        if lost := sorted(self._ids - known.keys()):
            raise InputError(
                f"some flows were anonymised under policy {lost[0]}, but the row that records it is gone; "
                "name the policy's file with --anonymize"
            )
        if len({known[own].model_id for own in self._ids}) > 1:
            raise InputError(
                f"the flows were anonymised under different policies ({', '.join(sorted(self._ids))}); "
                "name the coarsest with --anonymize, and it is applied to all of them"
            )
        return known[min(self._ids)]
