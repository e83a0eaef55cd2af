"""A site's policy: its segments, its critical assets, and who may reach what, when and how much."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationInfo

from tocsin.errors import TocsinError
from tocsin.features.zero_trust.located import check_toml
from tocsin.flows.networks import Network, read_network
from tocsin.flows.protocols import PROTOCOL_NUMBERS, keyword
from tocsin.settings import Strict

#: Every address that is in no segment; and every address.
OUTSIDE, ANY = "outside", "any"
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MINUTES_A_DAY = 24 * 60
MOST_BYTES, MOST_SEGMENTS, MOST_RULES = 1 << 20, 1000, 2000

Item = TypeVar("Item")


@dataclass
class _Names:
    """What a policy defines, known before it is checked, so that a wrong name is reported beside any other fault."""

    segments: list[str]
    groups: list[str]
    networks: set[Network] = field(default_factory=set)

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        segments, groups = (
            list(values[name]) if isinstance(values.get(name), dict) else [] for name in ("segments", "groups")
        )
        return cls(segments, groups)


def _names(info: ValidationInfo) -> _Names:
    if not isinstance(info.context, _Names):
        raise TypeError("make a Policy with `Policy.load` or `Policy.parse`")
    return info.context


def _unclaimed(written: object, info: ValidationInfo) -> Network:
    network, claimed = read_network(written), _names(info).networks
    if network in claimed:
        raise ValueError(f"{network} is in a segment already")
    claimed.add(network)
    return network


def _segment_name(name: str) -> str:
    if name in (OUTSIDE, ANY) or not re.fullmatch(r"[^\W\d][\w -]{0,63}", name):
        raise ValueError(f"a name is a word of up to 64 characters, and not {OUTSIDE!r} or {ANY!r}")
    return name


def _end(written: object, info: ValidationInfo) -> str | Network:
    known = [*_names(info).segments, OUTSIDE, ANY]
    if written in known:
        return str(written)
    if re.search("[.:]", str(written)):
        return read_network(written)
    raise ValueError(f"there is no segment {written!r}; write an address, or one of {', '.join(known)}")


def _group(name: str, info: ValidationInfo) -> str:
    if name not in _names(info).groups:
        raise ValueError(f"there is no group {name!r} under [groups]")
    return name


def _protocol(written: object) -> int:
    number = PROTOCOL_NUMBERS.get(keyword(str(written).strip()) or "")
    if number is None:
        raise ValueError(f"{written!r} is not an IP protocol, such as tcp, udp or icmp")
    return number


def _ports(written: object) -> range:
    found = re.fullmatch(r"(\d{1,5})(?: ?- ?(\d{1,5}))?", str(written).strip())
    if not found or not int(found[1]) <= int(found[2] or found[1]) < 1 << 16:
        raise ValueError(f'{written!r} is not a port or a range, such as 22 or "8000-8099"')
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _days(written: object) -> tuple[int, ...]:
    ends = [
        next((number for number, day in enumerate(DAYS) if len(word) >= 3 and day.startswith(word)), -1)
        for word in re.split(" ?- ?", str(written).strip().lower())
    ]
    if -1 in ends or len(ends) > 2:
        raise ValueError(f'{written!r} is not a day or a span of days, such as "sat" or "mon-fri"')
    return tuple((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))


def _hours(written: object) -> range:
    """Minutes since the day's start. A span that passes midnight runs on into the next day."""
    if found := re.fullmatch(r"(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d)", str(written).strip()):
        start, end = (int(found[place]) * 60 + int(found[place + 1]) for place in (1, 3))
        if start != end and start < MINUTES_A_DAY and end <= MINUTES_A_DAY:
            return range(start, end + MINUTES_A_DAY * (end < start))
    raise ValueError(f'{written!r} is not a span of hours, such as "08:00-18:00" or "22:00-06:00"')


def _time_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones() - {"localtime", "Factory"}:
        raise ValueError(f'{name!r} is not a time zone, such as "Europe/Oslo"')
    return name


def _as_list(written: object) -> object:
    if written == []:
        raise ValueError("this list is empty")
    return written if isinstance(written, list) else [written]


#: One value, or a list of them. Left out, it is empty.
Some = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
#: One network, or a list of them that may be empty.
Networks = Annotated[
    tuple[Annotated[Network, PlainValidator(read_network), PlainSerializer(str)], ...],
    BeforeValidator(lambda written: [written] if isinstance(written, str) else written),
]
End = Annotated[str | Network, PlainValidator(_end)]
User = Annotated[str, AfterValidator(lambda name: name.strip().lower())]


class Segment(Strict):
    networks: Some[Annotated[Network, PlainValidator(_unclaimed)]]
    #: How much it matters that a flow enters it.
    sensitivity: float = Field(default=0.5, ge=0, le=1)


class Access(Strict):
    """Traffic that is allowed. A condition that is left out always holds."""

    sources: Some[End] = Field(alias="from")
    destinations: Some[End] = Field(alias="to")
    users: Some[User] = ()
    groups: Some[Annotated[str, AfterValidator(_group)]] = ()
    protocols: Some[Annotated[int, PlainValidator(_protocol)]] = ()
    ports: Some[Annotated[range, PlainValidator(_ports)]] = ()
    days: Some[Annotated[tuple[int, ...], PlainValidator(_days)]] = ()
    hours: Some[Annotated[range, PlainValidator(_hours)]] = ()
    #: For each identity, in both directions, in each hour of the clock.
    megabytes_per_hour: float | None = Field(default=None, gt=0)


class Policy(Strict):
    version: Literal[1] = 1
    time_zone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    #: How long a login vouches for its address, unless a logout comes first.
    session_hours: float = Field(default=12, gt=0, le=24 * 31)
    #: Hosts that are never blocked.
    critical: Networks = ()
    segments: dict[Annotated[str, AfterValidator(_segment_name)], Segment] = Field(
        min_length=1, max_length=MOST_SEGMENTS
    )
    #: How much it matters that a flow leaves for an address in no segment.
    outside_sensitivity: float = Field(default=0.2, ge=0, le=1)
    groups: dict[str, Some[User]] = Field(default_factory=dict)
    access: tuple[Access, ...] = Field(default=(), max_length=MOST_RULES)

    @classmethod
    def parse(cls, text: str, source: object = "the policy") -> Self:
        """Raises TocsinError, with every problem and its line."""
        return check_toml(cls, text, source, _Names.of)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_small_text(path, "the policy"), path)

    def users_of(self, rule: Access) -> set[str]:
        return {*rule.users, *(user for group in rule.groups for user in self.groups[group])}


def read_small_text(path: Path, what: str) -> str:
    """A file that a person wrote."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise TocsinError(f"cannot read {what} {path}: it is over {MOST_BYTES >> 20} MB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise TocsinError(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TocsinError(f"cannot read {what} {path}: save it as UTF-8 text") from None
