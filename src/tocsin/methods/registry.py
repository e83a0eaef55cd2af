"""Methods by name. Each is imported when it is asked for; other packages add theirs as entry points."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from tocsin.errors import TocsinError
from tocsin.methods.base import Method
from tocsin.settings import check

GROUP = "tocsin.methods"
_BUILT_IN = {
    "boosted": "tocsin.methods.boosted:Boosted",
    "logistic": "tocsin.methods.logistic:Logistic",
    "forest": "tocsin.methods.forest:MergedForest",
    "gower": "tocsin.methods.gower:GowerNetwork",
    "graph": "tocsin.methods.graph:Graph",
}


def method_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=GROUP).names)]))


def find_method(name: str) -> type[Method]:
    points = [EntryPoint(name, _BUILT_IN[name], GROUP)] if name in _BUILT_IN else entry_points(group=GROUP, name=name)
    for point in points:
        method: type[Method] = point.load()
        return method
    raise TocsinError(f"there is no method {name!r}; choose from {', '.join(method_names())}")


def make_method(name: str, settings: dict[str, Any] | None = None) -> Method:
    """A method with these settings. Every wrong one is named in one error."""
    return check(find_method(name), settings or {}, f"the settings for {name}")
