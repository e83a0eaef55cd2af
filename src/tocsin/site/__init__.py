"""A site's home: its settings, its store, and the loop that watches its sensors.

>>> with Home("/var/lib/tocsin") as home:
...     worst = home.incidents.find(Query(status=["open"]), limit=10)
"""

from tocsin.site.allow import Entry
from tocsin.site.blocks import Block
from tocsin.site.home import Home, as_training_input
from tocsin.site.query import Query
from tocsin.site.settings import SiteSettings
from tocsin.site.store import StoreError
from tocsin.site.triage import Change

__all__ = ["Block", "Change", "Entry", "Home", "Query", "SiteSettings", "StoreError", "as_training_input"]
