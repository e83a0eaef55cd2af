"""Text that is still being written: when enough of it has come to tell its format."""

import re

from tocsin.flows.files import HEAD_BYTES, NotFlowsError
from tocsin.flows.formats import line_parser
from tocsin.flows.lines import LineParser
from tocsin.flows.options import ReadOptions

CHUNK_BYTES = 1 << 21

_RECORD = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*[^#\s\xef].*\n", re.MULTILINE)


def parser_for(head: bytes, options: ReadOptions, *, whole: bool = False) -> LineParser | None:
    """The parser for text that starts with `head`, or None if it is too early to say. `whole`: no more is coming."""
    head = head[:HEAD_BYTES]
    whole = whole or len(head) == HEAD_BYTES or b"\0" in head
    lines = head[: head.rfind(b"\n") + 1]
    if not whole and not _RECORD.search(lines):
        return None
    settled = whole or len(_RECORD.findall(lines)) > 10
    try:
        parser = line_parser(head if whole else lines, options)
    except NotFlowsError:
        if settled or lines.startswith((b"#", b"{")):
            raise
        return None  # so far it may be a title above a table's header
    if {"src_addr", "dst_addr"} <= set(parser.translator.names):
        return parser
    if settled:
        raise NotFlowsError("has no columns of source and destination addresses")
    return None
