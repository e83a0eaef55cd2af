"""The rules that stand between an incident and any response to it."""

from tocsin.response.guardrail.decision import Action, Decision, Reason
from tocsin.response.guardrail.facts import FACTS, Fact, History, facts_of
from tocsin.response.guardrail.reasoner import Guardrail, RulesError
from tocsin.response.guardrail.surroundings import Surroundings

__all__ = [
    "FACTS",
    "Action",
    "Decision",
    "Fact",
    "Guardrail",
    "History",
    "Reason",
    "RulesError",
    "Surroundings",
    "facts_of",
]
