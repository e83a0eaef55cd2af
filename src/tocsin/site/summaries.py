"""Incidents' summaries. Reading one never waits for a server: until a model has written it, it is the template."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tocsin.response.summary import LanguageModel, UnfaithfulError, template
from tocsin.site.incidents import Incidents
from tocsin.site.store import Store

#: A summary is out of date once its incident has this many times the flows.
_GROWTH = 2
#: Only so many of the incidents that changed last are given to the model.
_LATEST = 200


class Summary(NamedTuple):
    text: str
    #: The language model that wrote it; None for the template.
    model: str | None
    #: How many flows the incident had then.
    flows: int


class Summaries:
    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, incident: Mapping[str, Any]) -> Summary:
        rows = self._store.rows(
            "SELECT text, model, flows FROM incidents JOIN summaries ON incident = n "
            "WHERE id = ? AND text IS NOT NULL AND summaries.severity = ? AND ? <= flows * ?",
            [incident["id"], incident["severity"], incident["flows"], _GROWTH],
        )
        return Summary(*rows[0]) if rows else Summary(template(incident), None, incident["flows"])

    def write_next(self, model: LanguageModel) -> bool:
        """Have the model write for the most pressing incident that lacks a summary. Returns whether there was one.

        Raises SummaryError. After an UnfaithfulError the template stands, until the incident has changed much.
        """
        number = self._store.value(
            "SELECT n FROM (SELECT n, status, severity, risk FROM incidents ORDER BY revision DESC LIMIT ?) AS latest "
            "JOIN details ON details.incident = n LEFT JOIN summaries ON summaries.incident = n "
            "WHERE status IN ('open', 'investigating') AND (flows IS NULL OR json_extract(body, '$.flows') > flows * ? "
            "OR summaries.severity != json_extract(body, '$.severity')) "
            "ORDER BY flows IS NOT NULL, latest.severity DESC, risk DESC LIMIT 1",
            [_LATEST, _GROWTH],
        )
        for incident in Incidents(self._store).numbered([] if number is None else [number]).iter_rows(named=True):
            try:
                self._keep(incident, model.write(incident), model)
            except UnfaithfulError:
                self._keep(incident, None, model)
                raise
        return number is not None

    def _keep(self, incident: Mapping[str, Any], text: str | None, model: LanguageModel) -> None:
        self._store.run(
            "REPLACE INTO summaries SELECT n, ?, ?, ?, ? FROM incidents WHERE id = ?",
            [text, model.model, incident["flows"], incident["severity"], incident["id"]],
        )
