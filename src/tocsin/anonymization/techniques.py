"""What can be done to one column. The techniques are those of RFC 6235.

A hidden value stays a value of its column's type, so anonymised flows are still a flow table. The techniques that need
no key change nothing when they are applied a second time.
"""

from ipaddress import IPv4Address, IPv6Network
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field

from tocsin.anonymization.addresses import within
from tocsin.anonymization.ciphers import Rows, as_numbers, as_rows, crypto_pan, encrypt, permute
from tocsin.anonymization.key import Key
from tocsin.flows.protocols import PROTOCOL_NUMBERS, keyword
from tocsin.settings import Strict

Kind = Literal["address", "mac", "port", "protocol", "time", "number", "text"]

#: No packet is ever routed to these addresses (RFC 6666), so a pseudonym cannot be mistaken for somebody's host.
PSEUDONYMS = IPv6Network("100::/64")
MOST_BINS = 1000
_LEAST_POWER = 2.0**-10
_MICROSECONDS = 1_000_000
_DAY = 86_400
_LAST_PORT = 65_535


class Technique(Strict):
    #: The kinds of column that it can hide.
    kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)
    needs_key: ClassVar[bool] = False

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        """For ports, protocols, times and numbers."""
        raise NotImplementedError

    def on_addresses(self, rows: Rows, key: Key) -> Rows:
        """For IP and MAC addresses."""
        raise NotImplementedError


class Keep(Technique):
    technique: Literal["keep"] = "keep"


class BlackMarker(Technique):
    technique: Literal["black-marker"] = "black-marker"


class Bins(Technique):
    """A value is raised to the next edge, and those above the last edge become that edge plus one."""

    kinds = ("port", "number")
    technique: Literal["bins"] = "bins"
    edges: Annotated[
        tuple[Annotated[int | float, Field(ge=0, lt=1e15)], ...],
        Field(min_length=1, max_length=MOST_BINS),
        AfterValidator(lambda edges: tuple(int(edge) if edge % 1 == 0 else edge for edge in sorted(set(edges)))),
    ]

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        values = _floats(column)
        edges = np.array(self.edges, float)
        edges = np.floor(edges) if column.dtype.is_integer() else edges
        raised = np.append(edges, edges[-1] + 1)[np.searchsorted(edges, values)]
        if column.dtype == pl.UInt16:
            raised = raised.clip(max=_LAST_PORT)
        return _like(column, np.where(np.isnan(values), np.nan, raised))


class Quantiles(Technique):
    """Bins that hold equal shares of the flows. They become `Bins` once the flows have been measured."""

    kinds = ("port", "number")
    technique: Literal["quantiles", "median"] = "quantiles"
    bins: int = Field(default=2, ge=2, le=MOST_BINS)


class Powers(Technique):
    """A value is lowered to a power of two, or to one of several equal steps between two such powers."""

    kinds = ("port", "number")
    technique: Literal["powers"] = "powers"
    steps: Literal[1, 2, 4, 8, 16, 32] = 1

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        values = _floats(column)
        fraction, power = np.frexp(values)
        lowered = np.ldexp(np.trunc(fraction * (2 * self.steps)) / (2 * self.steps), power)
        return _like(column, np.where(np.abs(values) < _LEAST_POWER, 0, lowered))


class Round(Technique):
    """A value is lowered to a multiple of `step`, which for times is in seconds."""

    kinds = ("port", "number", "time")
    technique: Literal["round"] = "round"
    step: int = Field(default=60, ge=1, le=10**9)

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        if column.dtype.is_float():
            return _like(column, _floats(column) // self.step * self.step)
        step = self.step * (_MICROSECONDS if column.dtype.is_temporal() else 1)
        return (column.cast(pl.Int64) // step * step).cast(column.dtype)


class Shift(Technique):
    """Times are rounded, and all move back by one secret amount of at most `days`."""

    kinds = ("time",)
    needs_key = True
    technique: Literal["shift"] = "shift"
    step: int = Field(default=60, ge=1, le=_DAY)
    days: int = Field(default=365, ge=1, le=3650)

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        steps = 1 + int.from_bytes(key.derive("shift")) % (self.days * _DAY // self.step)
        rounded = Round(step=self.step).on_values(column, key)
        return (rounded.cast(pl.Int64) - steps * self.step * _MICROSECONDS).cast(column.dtype)


def _protocol(written: object) -> str:
    name = keyword(str(written))
    if name is None or name not in PROTOCOL_NUMBERS:
        raise ValueError(f"there is no protocol {written!r}")
    return name


class Among(Technique):
    """Protocols that are not listed become `other`. With `merge`, the listed ones become `common`."""

    kinds = ("protocol",)
    technique: Literal["among"] = "among"
    values: tuple[Annotated[str, BeforeValidator(_protocol)], ...] = ("icmp", "tcp", "udp")
    merge: bool = False

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        listed = pl.lit("common") if self.merge else pl.lit(column)
        binned = pl.when(column.is_in([*self.values, "common"])).then(listed).when(column.is_not_null())
        return pl.select(binned.then(pl.lit("other")).alias(column.name)).to_series()


class Truncate(Technique):
    """The bits after the prefix become zero; in reverse, those of the prefix do."""

    kinds = ("address", "mac")
    technique: Literal["truncate", "reverse-truncate"] = "truncate"
    ipv4: int = Field(default=24, ge=1, le=31)
    ipv6: int = Field(default=48, ge=1, le=127)

    def on_addresses(self, rows: Rows, key: Key) -> Rows:
        width = rows.shape[1]
        prefix = np.packbits(np.arange(8 * width) < {4: self.ipv4, 6: 24, 16: self.ipv6}[width])
        return rows & (prefix if self.technique == "truncate" else ~prefix)


class Permute(Technique):
    """Each value becomes another of its own kind, and no structure is kept."""

    kinds = ("address", "mac", "port")
    needs_key = True
    technique: Literal["permute"] = "permute"

    def on_values(self, column: pl.Series, key: Key) -> pl.Series:
        ports = permute(key.derive("permute"), np.arange(1 << 16, dtype=np.uint64), 16)
        return pl.Series(column.name, ports).gather(column).cast(column.dtype)

    def on_addresses(self, rows: Rows, key: Key) -> Rows:
        width = rows.shape[1]
        if width == 16:
            return encrypt(key.derive("permute IPv6"), rows)
        return as_rows(permute(key.derive("permute"), as_numbers(rows), 8 * width), width)


class Pseudonym(Technique):
    """A permutation into `PSEUDONYMS`. The key can turn an IPv4 address's pseudonym back; IPv6 is cut to fit."""

    kinds = ("address",)
    needs_key = True
    technique: Literal["pseudonym"] = "pseudonym"

    def on_addresses(self, rows: Rows, key: Key) -> Rows:
        short = rows if rows.shape[1] == 4 else encrypt(key.derive("shorten"), rows)[:, :8]
        hidden = np.tile(np.frombuffer(PSEUDONYMS.network_address.packed, np.uint8), (len(rows), 1))
        hidden[:, 8:] = as_rows(permute(key.derive("pseudonym"), as_numbers(short), 64), 8)
        if (already := within(rows, [PSEUDONYMS])).any():
            hidden[already] = rows[already]
        return hidden

    def reverse(self, pseudonym: int, key: Key) -> IPv4Address | None:
        hidden = np.array([pseudonym % (1 << 64)], np.uint64)
        number = int(permute(key.derive("pseudonym"), hidden, 64, backwards=True)[0])
        return IPv4Address(number) if number < 1 << 32 else None


class PrefixPreserving(Technique):
    """Crypto-PAn. Two addresses share as many leading bits afterwards as before."""

    kinds = ("address",)
    needs_key = True
    technique: Literal["prefix-preserving"] = "prefix-preserving"

    def on_addresses(self, rows: Rows, key: Key) -> Rows:
        return crypto_pan(key.secret, rows)


_Any = (
    Keep | BlackMarker | Bins | Quantiles | Powers | Round | Shift | Among | Truncate | Permute | Pseudonym
) | PrefixPreserving
TECHNIQUES: dict[str, type[Technique]] = {
    name: technique for technique in get_args(_Any) for name in get_args(technique.model_fields["technique"].annotation)
}
KEEP, BLACK_MARKER = Keep(), BlackMarker()


def _as_table(written: Any) -> Any:
    """A technique's name stands for that technique with its usual settings."""
    if isinstance(written, Technique):
        return written
    table = written if isinstance(written, dict) else {"technique": written}
    if "technique" not in table:
        raise ValueError('name a technique, as in { technique = "bins", edges = [1023] }')
    if not isinstance(table["technique"], str) or table["technique"] not in TECHNIQUES:
        raise ValueError(f"there is no technique {table['technique']!r}; choose from {', '.join(TECHNIQUES)}")
    return table


#: A technique as a policy writes it.
Rule = Annotated[_Any, Field(discriminator="technique"), BeforeValidator(_as_table)]


def _floats(column: pl.Series) -> NDArray[np.float64]:
    return column.cast(pl.Float64).to_numpy()


def _like(column: pl.Series, values: NDArray[np.float64]) -> pl.Series:
    return pl.Series(column.name, values, nan_to_null=True).cast(column.dtype, strict=False)
