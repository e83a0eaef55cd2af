"""Settings that people write, checked against a Pydantic model. Every problem is named in one error."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tocsin.errors import TocsinError

Checked = TypeVar("Checked", bound=BaseModel)


class Strict(BaseModel):
    """Settings cannot change once made, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def check(model: type[Checked], values: Any, source: object) -> Checked:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [
            (".".join(map(str, problem["loc"])), REWORDED.get(problem["type"], problem["msg"]))
            for problem in error.errors()
        ]
        lines = (f"\n  {key}{': ' * bool(key)}{why.removeprefix('Value error, ')}" for key, why in problems)
        raise TocsinError(f"{source} cannot be used:{''.join(lines)}") from None


def read_toml(model: type[Checked], path: Path) -> Checked:
    try:
        return check(model, tomllib.loads(path.read_text("utf-8-sig")), path)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TocsinError(f"{path} is not valid TOML: {error}") from None


REWORDED = {
    "extra_forbidden": "there is no such setting",
    "missing": "this setting is required",
    "tuple_type": 'write a list, such as ["a"], or for tables [[two brackets]]',
}
