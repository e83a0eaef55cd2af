"""Check a TOML file against a model, and name every problem with its line. `tomllib` itself keeps no lines."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ValidationError

from tocsin.errors import TocsinError
from tocsin.settings import REWORDED, Checked

Key = tuple[str | int, ...]
Problem = tuple[int, str]

_STATEMENT = re.compile(r"""^[ \t]*(?:\[+[ \t]*[A-Za-z_]|[\w"'][\w"'. \t-]*=)""", re.MULTILINE)
_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


def check_toml(model: type[Checked], text: str, source: object, context: Callable[[dict[str, Any]], Any]) -> Checked:
    """`context` makes the validators' context from the unchecked values."""
    values, problems = _parse(text)
    sound = not problems
    if values is not None:
        try:
            checked = model.model_validate(values, context=context(values))
            if sound:
                return checked
        except ValidationError as error:
            lines = _lines(text)
            for problem in error.errors():
                # A setting on a line that could not be parsed is not missing as well.
                if sound or problem["type"] != "missing":
                    key = problem["loc"]
                    line = next(lines[key[:size]] for size in range(len(key), -1, -1) if key[:size] in lines)
                    why = REWORDED.get(problem["type"], problem["msg"]).removeprefix("Value error, ")
                    problems.append((line, f"{'.'.join(part for part in key if isinstance(part, str))}: {why}"))
    listed = "".join(f"\n  line {line}: {why}" for line, why in sorted(problems))
    raise TocsinError(f"{source} cannot be used:{listed}")


def _parse(text: str) -> tuple[dict[str, Any] | None, list[Problem]]:
    """The syntax errors, and the values of the other statements if they can be had."""
    try:
        return tomllib.loads(text), []
    except RecursionError:
        return None, [(1, "values are nested too deeply")]
    except tomllib.TOMLDecodeError as error:
        first = _problem(error, 1, text)
    problems, rest = [], []
    for line, statement in _statements(text):
        try:
            tomllib.loads(statement)
            rest.append(statement)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            problems.append(_problem(error, line, statement))
            if statement.lstrip().startswith("["):
                rest.append("[")  # nobody can tell which table the next settings belong to
    try:
        return tomllib.loads("".join(rest)), problems or [first]
    except tomllib.TOMLDecodeError:
        return None, problems or [first]


def _problem(error: Exception, first_line: int, text: str) -> Problem:
    position = _POSITION.search(str(error))
    line = int(position[1]) if position and position[1] else text.rstrip().count("\n") + 1
    return first_line + line - 1, f"not valid TOML: {_POSITION.sub('', str(error))}"


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each table header or setting with the lines that continue it, and the number of its first line."""
    starts = [0, *(found.start() for found in _STATEMENT.finditer(text))]
    line = 1
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield line, text[start:end]
        line += text.count("\n", start, end)


def _lines(text: str) -> dict[Key, int]:
    lines: dict[Key, int] = {(): 1}
    table: Key = ()
    repeats = Counter[Key]()
    for line, statement in _statements(text):
        try:
            value: Any = tomllib.loads(statement)
        except (tomllib.TOMLDecodeError, RecursionError):
            continue
        is_header = statement.lstrip().startswith("[")
        key = () if is_header else table
        while isinstance(value, dict) and len(value) == 1:
            [(name, value)] = value.items()
            key = (*key, name)
            lines.setdefault(key, line)
        if is_header:
            table = (*key, repeats[key]) if isinstance(value, list) else key
            repeats[key] += 1
            lines[table] = line
        elif isinstance(value, list):
            offset = 0
            for place, item in enumerate(value):
                offset = max(offset, statement.find(str(item), offset))
                lines[*key, place] = line + statement.count("\n", 0, offset)
    return lines
