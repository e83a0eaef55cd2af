"""From flows to what a model reads: no identity, one name for each measure, and absence kept visible."""

from tocsin.features.context import CONTEXT, CONTEXT_PREFIX, Context, with_context
from tocsin.features.examples import CLASSES, FULL_WEIGHT, Examples, commonest_family, named_families
from tocsin.features.grid import ABSENT, CELLS, Codes, decode_numbers, encode_numbers
from tocsin.features.identity import is_identity
from tocsin.features.per_flow import STANDARD, columns_of, encode, is_text
from tocsin.flows.networks import PRIVATE_NETWORKS, Network

__all__ = [
    "ABSENT",
    "CELLS",
    "CLASSES",
    "CONTEXT",
    "CONTEXT_PREFIX",
    "FULL_WEIGHT",
    "PRIVATE_NETWORKS",
    "STANDARD",
    "Codes",
    "Context",
    "Examples",
    "Network",
    "columns_of",
    "commonest_family",
    "decode_numbers",
    "encode",
    "encode_numbers",
    "is_identity",
    "is_text",
    "named_families",
    "with_context",
]
