"""The file formats, recognised from their content."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.binary import read_capture, read_exports
from tocsin.flows.capture.magic import is_capture
from tocsin.flows.delimited import Delimited
from tocsin.flows.eve import Eve, is_eve
from tocsin.flows.files import NotFlowsError, OpenFile, UnknownTableError
from tocsin.flows.frames import read_parquet
from tocsin.flows.header import find_header
from tocsin.flows.jsonlines import JsonArray, JsonLines, as_lines, first_objects, is_json_array
from tocsin.flows.layouts import LAYOUTS
from tocsin.flows.layouts.sensors import SURICATA
from tocsin.flows.lines import BOM, LineParser, parse_file
from tocsin.flows.netflow.headers import is_export
from tocsin.flows.options import ReadOptions
from tocsin.flows.tally import Tally
from tocsin.flows.zeeklog import ZeekLog, is_zeek_log

_PARQUET = b"PAR1"
_ARCHIVES = {
    b"PK\x03\x04": "a ZIP archive or a workbook (save a workbook as CSV)",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}


class Format(NamedTuple):
    name: str
    """What `--format` calls it."""
    recognises: Callable[[bytes], bool]
    """Whether a file that starts with these bytes is of this format."""
    read: Callable[[OpenFile, ReadOptions, Tally], Iterator[pl.DataFrame]]
    """Yields flow tables (see `table.conform`), and counts everything in the tally but `flows`.

    An `InputError` that it raises reads on from the file's name: "is cut short".
    """


def line_parser(head: bytes, options: ReadOptions) -> LineParser:
    """The parser for a text file that starts with `head`, which must hold any header and one whole line at least."""
    if not head.strip():
        raise NotFlowsError("is empty")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("is UTF-16 text; save it as UTF-8 (in Excel, choose CSV UTF-8)")
    if is_capture(head) or head.startswith(_PARQUET):
        raise NotFlowsError("is a capture or a Parquet file, not a log of lines; tocsin detect reads it")
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            raise NotFlowsError(f"is {kind}; Tocsin unpacks only gzip")
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head[:4096])) > 1 + len(head[:4096]) / 100:
        raise NotFlowsError("is a binary file of no format that Tocsin reads")
    if b"\n" not in head and b"\r" in head.rstrip():
        raise InputError("ends its lines with a carriage return alone; save it with Unix or Windows line ends")
    if head.startswith(b"Date first seen"):
        raise InputError("is nfdump's table for people; run nfdump again with -o csv")
    if is_zeek_log(head):
        return ZeekLog(head, options)
    if is_json_array(head):
        return JsonArray(_json_parser(as_lines(head), options))
    if first_objects(head) or head.removeprefix(BOM).lstrip().startswith(b"{"):
        return _json_parser(head, options)
    return Delimited(find_header(head.decode("utf-8-sig", errors="replace")), options)


def _json_parser(head: bytes, options: ReadOptions) -> LineParser:
    objects = first_objects(head)
    if not any(objects):
        raise NotFlowsError("is JSON, but has neither one record a line nor one array of flat records")
    return Eve(options) if is_eve(objects) or options.format == SURICATA.name else JsonLines(head, options)


def _read_text(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    parser = line_parser(file.head, options)
    # Logs of other things lie beside flow logs, and any of them would pass for a table of unknown columns.
    if file.in_folder and not parser.translator.looks_like_flows:
        is_table = {".csv", ".tsv"} & {suffix.lower() for suffix in file.path.suffixes}
        raise (UnknownTableError if is_table else NotFlowsError)("has no columns of flows")
    return parse_file(file, parser, tally)


def _refuse_nfcapd(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    source = f"-R {shlex.quote(str(file.path.parent))}" if file.in_folder else f"-r {shlex.quote(str(file.path))}"
    raise NotFlowsError(f"is nfcapd's own binary file; convert it with: TZ=UTC nfdump {source} -o json > flows.json")


# The first that recognises a file reads it. A new binary format is one more line, above text.
FORMATS = (
    Format("parquet", lambda head: head.startswith(_PARQUET), read_parquet),
    Format("nfcapd", lambda head: head.startswith((b"\x0c\xa5", b"\xa5\x0c")), _refuse_nfcapd),
    Format("capture", is_capture, read_capture),
    Format("netflow", is_export, read_exports),
    Format("text", lambda head: True, _read_text),
)


def check_format(name: str | None) -> None:
    names = sorted({*LAYOUTS, SURICATA.name, *(known.name for known in FORMATS)})
    if name is not None and name not in names:
        raise InputError(f"there is no format {name!r}; choose from {', '.join(names)}")


def read_file(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    named = (known for known in FORMATS if known.name == options.format)
    recognised = (known for known in FORMATS if known.recognises(file.head))
    return (next(named, None) or next(recognised)).read(file, options, tally)
