"""Options that several commands share are declared once, as the parameters of the function that makes use of them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Command = Callable[..., None]


def option_group(name: str, make: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator: the command takes the options of `make`, and gets its result as the parameter `name`."""
    options = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            made = make(**{option: given.pop(option) for option in options})
            command(**given, **{name: made})

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]
        shown = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *options.values())]
        run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        return run

    return decorate
