"""Apply a layout: from a source's columns, in any container, to the flow table."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from tocsin.errors import InputError
from tocsin.flows import cells
from tocsin.flows.join import ONE_WAY
from tocsin.flows.labels import guessed_attacks, read_labels
from tocsin.flows.layouts import LAYOUTS, recognise
from tocsin.flows.layouts.layout import Layout, key, snake_case
from tocsin.flows.layouts.tables import FLOW_TABLE, LABELS, TABLE
from tocsin.flows.options import ReadOptions
from tocsin.flows.protocols import keyword
from tocsin.flows.table import COLUMNS, SCHEMA, conform
from tocsin.flows.tally import Tally
from tocsin.flows.times import read_times

MOST_COLUMNS = 2000

_LABEL, _UNUSED = "_label_", "_unused_"
_ENDS = ["src_addr", "dst_addr", "protocol"]
_WORDS: dict[str, Callable[[str], str | None]] = {"protocol": keyword, "state": str.upper, "service": str.lower}
_READERS: dict[str, Callable[[pl.Series], pl.Series]] = {
    **dict.fromkeys(("src_addr", "dst_addr"), cells.address),
    **dict.fromkeys(("src_port", "dst_port"), cells.port),
    **dict.fromkeys(("src_flags", "dst_flags"), cells.flags),
    **{name: cells.count for name, dtype in SCHEMA.items() if dtype == pl.Int64},
    "label_weight": cells.number,
}


class Translator:
    """Made from a header; turns frames with those columns, in that order, into flow tables."""

    def __init__(self, header: Sequence[str], options: ReadOptions, layout: Layout | None = None) -> None:
        if len(header) > MOST_COLUMNS:
            raise InputError(f"has {len(header):,} columns; the limit is {MOST_COLUMNS:,}")
        self.options = options
        self.layout = layout or LAYOUTS.get(options.format or "") or recognise(header)
        self.names = _our_names(header, self.layout, options)
        """Our name for each of the header's columns. Those that start with `_` do not reach the table."""
        if missing := [name for name in self.layout.required if name not in self.names]:
            raise InputError(f"lacks {', '.join(map(self.spelling, missing))}, which {self.layout.name} flows need")

    def spelling(self, name: str) -> str:
        """The source's usual name for one of our columns."""
        return self.layout.names.get(name, name).split()[0]

    @property
    def looks_like_flows(self) -> bool:
        """Any table at all can be read. This one is of a known source, or counts bytes or packets."""
        return self.layout is not TABLE or "src_bytes" in self.names or "src_packets" in self.names

    def is_text(self, name: str) -> bool:
        """Whether a column must stay text even if it looks like numbers."""
        return name.startswith((_LABEL, _UNUSED, "_text")) or SCHEMA.get(name) == pl.String

    def __call__(
        self, records: pl.DataFrame, tally: Tally, *, tidy: bool = False, all_rows: bool = False
    ) -> pl.DataFrame:
        """`tidy` promises that text is trimmed and that markers of absence are already null.

        `all_rows` keeps the rows that only have the shape of a record.
        """
        for cause, (name, skipped) in self.layout.skips.items():
            if name in self.names:
                written = cells.text(cells.tidy(records.to_series(self.names.index(name))))
                unwanted = cells.by_distinct(written, skipped, pl.Boolean)
                tally.skip(cause, int(unwanted.sum()))
                records = records.remove(unwanted)
        columns: dict[str, pl.Series] = {}
        for name, column in zip(self.names, records, strict=True):
            if name.startswith(_UNUSED):
                continue
            # A record may have either of two columns for one measure, such as an IPv4 or an IPv6 address.
            name = name.rpartition(":")[2]
            column = self._read(name, column if tidy and column.dtype == pl.String else cells.tidy(column), tally)
            columns[name] = columns[name].fill_null(column) if name in columns else column
        labels = [columns.pop(name) for name in sorted(columns) if name.startswith(_LABEL)]
        columns |= self._judge(labels, columns.pop("family", None), tally)
        if "_end" in columns and "start" in columns and "duration" not in columns:
            elapsed = (columns["_end"] - columns["start"]).dt.total_microseconds() / 1e6
            columns["duration"] = _counted("duration", elapsed, _duration(elapsed), tally)
        for name in ("src_flags", "dst_flags"):
            if name in columns and "protocol" in columns and self.layout is not FLOW_TABLE:
                columns[name] = columns[name].set((columns[name] == 0) & (columns["protocol"] != "tcp"), None)
        flows = conform(pl.DataFrame(columns))
        if not all_rows and self.layout is not FLOW_TABLE and columns.keys() >= set(_ENDS):
            flows = _without_strays(flows, records, tally)
        if self.layout.finish:
            flows = self.layout.finish(flows)
            # A layout may work a standard column out of the source's own, as `dst_port` out of `_dst_port`.
            for name in SCHEMA.keys() & {name[1:] for name in columns if name.startswith("_")}:
                if lost := int((flows[f"_{name}"].is_not_null() & flows[name].is_null()).sum()):
                    tally.nulled[name] += lost
        private = [name for name in flows.columns if name.startswith("_") and name != ONE_WAY]
        return flows.drop(private) if private else flows

    def _judge(self, written: list[pl.Series], family: pl.Series | None, tally: Tally) -> dict[str, pl.Series]:
        if not written:
            if family is None:
                return {}
            written = [family]
        labels = read_labels(written, family, self.options.benign)
        if self.options.label_required:
            tally.guessed.update(guessed_attacks(written[0], labels))
        return labels.to_dict()

    def _read(self, name: str, column: pl.Series, tally: Tally) -> pl.Series:
        if name in _WORDS:
            return cells.by_distinct(cells.text(column), _WORDS[name])
        if name in _READERS:
            return _counted(name, column, _READERS[name](column), tally)
        if name in ("start", "_end"):
            times = read_times(
                column, self.options.date_order or self.layout.date_order, from_zero=self.layout.from_zero
            )
            return _counted(name.lstrip("_"), column, times, tally)
        if name == "duration":
            return _counted(name, column, _duration(cells.number(column) / self.layout.duration_unit), tally)
        return cells.text(column) if self.is_text(name) else cells.number_or_text(column)


def _without_strays(flows: pl.DataFrame, records: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Drop rows that only have the shape of a record, such as a row of totals or of units."""
    if not all(flows[name].has_nulls() for name in _ENDS):
        return flows
    stray = flows.select(pl.all_horizontal(pl.col(_ENDS).is_null())).to_series()
    if stray.any():
        example = " ".join(str(cell) for cell in records.filter(stray).row(0) if cell is not None)
        tally.damage("no addresses and no protocol", example, int(stray.sum()))
    return flows.filter(~stray)


def _counted(name: str, written: pl.Series, values: pl.Series, tally: Tally) -> pl.Series:
    if lost := values.null_count() - written.null_count():
        tally.nulled[name] += lost
    return values


def _duration(seconds: pl.Series) -> pl.Series:
    """A clock can put a flow's end just before its start; a second or more is no duration at all."""
    return seconds.set(seconds <= -1, None).clip(0) if (seconds < 0).any() else seconds


def _our_names(header: Sequence[str], layout: Layout, options: ReadOptions) -> list[str]:
    keys, label = [key(name) for name in header], options.label
    if label and options.label_required and key(label) not in keys:
        raise InputError(f"has no column named {label!r}; its columns are {', '.join(header)}")
    usual = (*LABELS, *layout.labels) if layout.keeps is None else ()
    labels = [key(name) for name in (*([label] if label else []), *usual)]
    spellings = _spellings(layout)
    kept = None if layout.keeps is None else {*spellings, *map(key, layout.keeps)}

    names: dict[int, str] = {}
    for place, written in enumerate(keys):
        repeated = written in keys[:place] and written in spellings
        if written in labels:
            names[place] = f"{_LABEL}{labels.index(written):02}_{place}"
        elif re.sub(r"(duplicated)?\d$", "", written) in labels:
            names[place] = f"{_LABEL}{len(labels):02}_{place}"
        elif repeated or re.fullmatch(r"(unnamed\d*)?", written) or (kept is not None and written not in kept):
            names[place] = f"{_UNUSED}{place}"
    for spelling, ours in spellings.items():
        if spelling in keys and (place := keys.index(spelling)) not in names:
            if ours not in names.values():
                names[place] = ours
            elif layout is not TABLE and spelling in map(key, layout.names.get(ours, "").split()):
                names[place] = f"_or_{place}:{ours}"
    taken = Counter({*COLUMNS, *names.values()})
    for place, written in enumerate(header):
        if place not in names:
            name = snake_case(written)
            while taken[name]:
                taken[name] += 1
                name = f"{name}_{taken[name]}"
            taken[name] += 1
            names[place] = name
    return [names[place] for place in range(len(header))]


def _spellings(layout: Layout) -> dict[str, str]:
    """Our name for each known spelling, in order of precedence should two columns claim one name."""
    own = [(spelling, ours) for ours, theirs in layout.names.items() for spelling in theirs.split()]
    plain = [(ours, ours) for ours in (*COLUMNS, *layout.names) if ours[0] != "_" and ours != "label"]
    common = [(spelling, ours) for ours, theirs in TABLE.names.items() for spelling in theirs.split()]
    spellings: dict[str, str] = {}
    for spelling, ours in plain + common if layout is TABLE else own + plain + common:
        spellings.setdefault(key(spelling), ours)
    return spellings
