"""One typed table of flows, whatever the sensor or data set."""

from tocsin.flows.community import with_community_id
from tocsin.flows.labels import FAMILIES
from tocsin.flows.options import ReadOptions
from tocsin.flows.reading import Inputs, Source, read, stream
from tocsin.flows.table import COLUMNS, SCHEMA, conform
from tocsin.flows.tally import Tally
from tocsin.flows.writing import write

__all__ = [
    "COLUMNS",
    "FAMILIES",
    "SCHEMA",
    "Inputs",
    "ReadOptions",
    "Source",
    "Tally",
    "conform",
    "read",
    "stream",
    "with_community_id",
    "write",
]
