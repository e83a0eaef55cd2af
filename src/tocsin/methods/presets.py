"""A preset is a second set of defaults. Settings that the user names still win."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from tocsin.settings import Strict


class Preset(Strict):
    #: The settings of the paper that the method comes from.
    paper: ClassVar[Mapping[str, Any]]

    preset: Literal["default", "paper"] = "default"

    @model_validator(mode="before")
    @classmethod
    def _beneath(cls, values: Any) -> Any:
        return {**cls.paper, **values} if isinstance(values, Mapping) and values.get("preset") == "paper" else values
