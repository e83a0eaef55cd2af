"""The process in which clingo runs: a JSON line in, a JSON line out.

A site's rule can ground without end, and clingo cannot be interrupted while it does. Here that costs only this
process, which ends itself after two seconds of work or half a gigabyte.
"""

import json
import re
import resource
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_interface
from typing import Any

import clingo
from clingo import ast

_MOST_CPU_SECONDS, _MOST_BYTES = 2, 1 << 29
CONCLUSIONS = {("propose", 2), ("never", 2), ("review", 1), ("escalate", 1), ("ignore", 1), ("rule", 2)}
_MESSAGE = re.compile(r"<string>:(\d+):[\d:-]+: (?:\w+: )?")
#: A string, a comment, or a character that clingo cannot take anywhere else, nor quote in a message.
_FOREIGN = re.compile(r'"(?:\\["\\n]|[^"\\\n])*"|%.*|([^\x00-\x7f])')
_INCLUDE = re.compile(r"#include\b")

Predicate = tuple[str, int]
Problem = tuple[int, str]
#: What each value of each fact is, as in `guardrail.FACTS`.
Kinds = Mapping[str, Sequence[str | Sequence[str]]]


class Program:
    """Built-in rules, and a site's. The site's may draw conclusions, but not change what the built-in ones read."""

    def __init__(self, built_in: str, kinds: Kinds, files: dict[str, str]) -> None:
        self.statements = _parse(built_in, [])
        facts = {(name, len(values)) for name, values in kinds.items()}
        reserved = (facts | {name for rule in self.statements for name, _ in _defined(rule)}) - CONCLUSIONS
        found: dict[str, list[Problem]] = {name: [] for name in files}
        parsed = {name: _parse(text, found[name]) for name, text in files.items()}
        rules = [rule for statements in parsed.values() for rule in statements]
        known = reserved | CONCLUSIONS | {name for rule in rules for name, _ in _defined(rule)}
        used = CONCLUSIONS | {name for rule in rules for name, _ in _read(rule)}
        for file, statements in parsed.items():
            problems, whole = found[file], not found[file]
            for rule in statements:
                for name, line in _defined(rule):
                    if name in reserved:
                        problems.append((line, f"{_shown(name)} is given by Tocsin, and cannot be added to"))
                    elif name not in used and whole:
                        problems.append((line, f"{_shown(name)} is no conclusion, and no rule reads it"))
                problems += [(line, f"there is no {_shown(name)}") for name, line in _read(rule) if name not in known]
                problems += [*_wrong_values(rule, kinds), *_wrong_addresses(rule)]
                _ground([rule], [], problems)
        self.statements += rules
        self.problems = [f"{file}, line {line}: {why}" for file in files for line, why in sorted(set(found[file]))]

    def conclude(self, facts: Sequence[Sequence[Any]]) -> dict[str, Any]:
        problems: list[Problem] = []
        control = _ground(self.statements, facts, problems)
        if problems:
            return {"problems": [f"line {line}: {why}" for line, why in problems]}
        with control.solve(yield_=True) as models:
            answers = [model.symbols(atoms=True) for model in models]
        if len(answers) != 1:
            return {
                "problems": ["the rules have more than one answer" if answers else "the rules contradict themselves"]
            }
        atoms = (atom for atom in answers[0] if (atom.name, len(atom.arguments)) in CONCLUSIONS and atom.positive)
        return {"conclusions": sorted([atom.name, *map(_text, atom.arguments)] for atom in atoms)}


def _parse(text: str, problems: list[Problem]) -> list[ast.AST]:
    statements: list[ast.AST] = []
    try:
        # The parser would open an included file by itself. As #show, the statement is refused with the others.
        sound = _INCLUDE.sub("#show", text).replace("\0", " ")
        sound = _FOREIGN.sub(lambda found: "`" if found[1] else found[0], sound)
        ast.parse_string(sound, statements.append, logger=lambda _, said: _note(said, problems), message_limit=200)
    except RuntimeError as error:
        if not problems:
            _note(str(error), problems)
    for statement in statements[1:]:  # the first is the implied `#program base.`
        if statement.ast_type not in (ast.ASTType.Rule, ast.ASTType.Comment):
            problems.append((statement.location.begin.line, "only facts and rules are allowed, and no # directive"))
    return [statement for statement in statements if statement.ast_type == ast.ASTType.Rule]


def _ground(rules: Sequence[ast.AST], facts: Sequence[Sequence[Any]], problems: list[Problem]) -> clingo.Control:
    control = clingo.Control(["--models=2", "--warn=no-atom-undefined"], lambda _, said: _note(said, problems))
    try:
        with control.backend() as backend:
            for name, *values in facts:
                terms = [clingo.String(value) if isinstance(value, str) else clingo.Number(value) for value in values]
                backend.add_rule([backend.add_atom(clingo.Function(name, terms))])
        with ast.ProgramBuilder(control) as builder:
            for rule in rules:
                builder.add(rule)
        control.ground([("base", [])])
    except RuntimeError as error:
        if not problems:
            _note(str(error), problems)
    return control


def _note(message: str, problems: list[Problem]) -> None:
    place = _MESSAGE.search(message)
    unsafe = re.findall(r"'(\w+)' is unsafe", message)
    why = f"no fact gives a value to {', '.join(unsafe)}" if unsafe else " ".join(_MESSAGE.sub("", message).split())
    why = why.replace("unexpected `", "a character that is not ASCII, such as a curly quote")
    why = why.replace("unexpected EOF", "the last rule is unfinished, or lacks its full stop")
    problems.append((int(place[1]) if place else 1, why))


def _defined(rule: ast.AST) -> Iterator[tuple[Predicate, int]]:
    return _predicates(rule.head, skipping="condition")


def _read(rule: ast.AST) -> Iterator[tuple[Predicate, int]]:
    in_head = set(_predicates(rule.head)) - set(_defined(rule))
    return iter([*in_head, *(found for literal in rule.body for found in _predicates(literal))])


def _predicates(node: ast.AST, skipping: str = "") -> Iterator[tuple[Predicate, int]]:
    """The predicate and line of each atom under a node."""
    return (((atom.name, len(atom.arguments)), atom.location.begin.line) for atom in _atoms(node, skipping))


def _atoms(node: ast.AST, skipping: str = "") -> Iterator[ast.AST]:
    for atom in _outermost(node, ast.ASTType.SymbolicAtom, skipping):
        yield from _outermost(atom, ast.ASTType.Function)


def _outermost(node: ast.AST, wanted: ast.ASTType, skipping: str = "") -> Iterator[ast.AST]:
    if node.ast_type == wanted:
        yield node
        return
    for key in node.child_keys:
        if key != skipping and (value := getattr(node, key)) is not None:
            for child in [value] if isinstance(value, ast.AST) else value:
                yield from _outermost(child, wanted, skipping)


def _wrong_values(rule: ast.AST, kinds: Kinds) -> Iterator[Problem]:
    """Values that a fact never has. Clingo would take them, and the rule would never hold."""
    for atom in _atoms(rule):
        for argument, kind in zip(atom.arguments, kinds.get(atom.name, ()), strict=False):
            for term in _outermost(argument, ast.ASTType.SymbolicTerm):
                if wanted := _wanted(term.symbol, kind):
                    yield term.location.begin.line, f"{atom.name} is never {term.symbol}; write {wanted}"


def _wanted(value: clingo.Symbol, kind: str | Sequence[str]) -> str | None:
    """What should stand in place of a value that is not of its kind."""
    if kind == "number":
        return None if value.type == clingo.SymbolType.Number else "a whole number, with no quotes"
    if value.type != clingo.SymbolType.String:
        return "text in double quotes"
    if kind == "lower case" and value.string != value.string.lower():
        return "it in lower case"
    return None if isinstance(kind, str) or value.string in kind else f"one of {', '.join(map(json.dumps, kind))}"


def _wrong_addresses(rule: ast.AST) -> Iterator[Problem]:
    """Addresses are compared as text, so a network or another spelling would protect nobody."""
    for term in _outermost(rule, ast.ASTType.SymbolicTerm):
        written, line = _text(term.symbol), term.location.begin.line
        with suppress(ValueError):
            given = ip_interface(written.strip())
            address = getattr(given.ip, "ipv4_mapped", None) or given.ip
            if given.network.num_addresses > 1:
                yield line, f"rules know single addresses, not {written}; to spare a network, set response.protected"
            elif written != str(address):
                yield line, f'write "{written}" as "{address}"'


def _shown(predicate: Predicate) -> str:
    return "{}/{}".format(*predicate)


def _text(term: clingo.Symbol) -> str:
    return term.string if term.type == clingo.SymbolType.String else str(term)


def main() -> None:
    """The first line holds the rules, and each later one an incident's facts."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    program = None
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
        request = json.loads(line)
        if program is None:
            program = Program(request["built_in"], request["facts"], request["files"])
            answer = {"problems": program.problems} if program.problems else program.conclude([])
        else:
            answer = program.conclude(request)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
