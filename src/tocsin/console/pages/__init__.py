"""A module for each page. Its routes are served twice: as they are, and under /api/."""

from typing import Any

from tocsin.console.exchange import home
from tocsin.console.pages import activity, allow, blocks, detector, federation, inbox, incident, sensors
from tocsin.demo.home import is_demo
from tocsin.site.search import search

PAGES = tuple(module.page for module in (inbox, incident, allow, blocks, detector, sensors, federation, activity))


def navigation() -> dict[str, Any]:
    """What the frame of every page shows."""
    return {"waiting": home().incidents.quick_count(search()).incidents, "demo": is_demo(home())}
