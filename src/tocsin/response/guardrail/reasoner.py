"""The rules, loaded into a clingo process of their own."""

import json
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from tocsin.errors import TocsinError
from tocsin.features.zero_trust.policy import read_small_text
from tocsin.response.guardrail.decision import Decision, Reason
from tocsin.response.guardrail.facts import FACTS, Fact


class RulesError(TocsinError):
    """The rules cannot be loaded, or gave no answer."""


class Guardrail:
    """Use it in a `with` block, from one thread."""

    def __init__(self, site_rules: Mapping[str, str] | None = None) -> None:
        """`site_rules` is each file's text, by its name. Raises RulesError, with every problem and its line."""
        self._program = {
            "built_in": files(__package__).joinpath("rules.lp").read_text("utf-8"),
            "facts": FACTS,
            "files": dict(site_rules or {}),
        }
        self._process: subprocess.Popen[str] | None = None
        #: Each rule's words, by its name.
        self.rules = _texts(self._start())

    @staticmethod
    def read(paths: Iterable[Path]) -> dict[str, str]:
        return {str(path): read_small_text(path, "the rule file") for path in paths}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def decide(self, facts: Sequence[Fact]) -> Decision:
        """Raises RulesError if the rules have no single answer."""
        if not self._process or self._process.poll() is not None:
            self._start()
        conclusions = self._ask(facts)
        texts = _texts(conclusions)
        addresses = {value for name, *values in facts if name in ("source", "destination") for value in values}
        reasons = [
            Reason(rule, effect, texts.get(rule, rule), *address)
            for effect, rule, *address in conclusions
            if effect != "rule"
        ]
        for reason in reasons:
            if reason.effect == "propose" and reason.address not in addresses:
                raise RulesError(f"the rule {reason.rule} proposes {reason.address}, which is not in the incident")
        proposed = {reason.address for reason in reasons if reason.effect == "propose"}
        return Decision.weigh(reason for reason in reasons if reason.effect != "never" or reason.address in proposed)

    def _start(self) -> list[list[str]]:
        self.close()
        try:
            # A session of its own, so that Ctrl-C at the terminal leaves it to finish the last decisions.
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(files("tocsin.response").joinpath("solver.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise RulesError(f"clingo cannot be started: {error.strerror}") from None
        try:
            return self._ask(self._program)
        except RulesError:
            self.close()
            raise

    def _ask(self, request: object) -> list[list[str]]:
        line = ""
        if self._process and self._process.stdin and self._process.stdout:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=self._process.stdin, flush=True)
                line = self._process.stdout.readline()
        if not line.endswith("\n"):
            self.close()
            raise RulesError("clingo gave no answer in its time and memory; look for a rule that counts without end")
        answer: dict[str, Any] = json.loads(line)
        if "problems" in answer:
            raise RulesError("the rules cannot be used:" + "".join(f"\n  {problem}" for problem in answer["problems"]))
        return list(answer["conclusions"])


def _texts(conclusions: list[list[str]]) -> dict[str, str]:
    return {values[0]: values[1] for name, *values in conclusions if name == "rule"}
