"""HOME/settings.toml. Every setting has a default, so the file may be missing."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork, model_validator

from tocsin.anonymization import SitePolicy
from tocsin.detection import DetectionSettings
from tocsin.features.zero_trust import ZeroTrustSettings
from tocsin.flows.networks import is_loopback
from tocsin.response.outputs.destinations import Destination
from tocsin.response.settings import ResponseSettings
from tocsin.response.summary import LanguageModel
from tocsin.settings import Strict, check


class Address(NamedTuple):
    host: str
    port: int


def _address(written: object) -> Address:
    """A port alone is on loopback."""
    host, _, port = str(written).rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 1 << 16 or (":" in host and not host.startswith("[")):
        raise ValueError(f"write a port or ADDRESS:PORT, such as 2055, 192.0.2.1:2055 or [::1]:2055, not {written}")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


Listening = Annotated[Address, BeforeValidator(_address)]


class WatchSettings(Strict):
    #: Logs, or folders of them, to follow; `-` is standard input.
    logs: tuple[str, ...] = ()
    #: Where to receive NetFlow and IPFIX.
    listen: tuple[Listening, ...] = ()
    #: The only senders that are heard there. With none, all are.
    exporters: tuple[IPvAnyNetwork, ...] = ()
    #: Network interfaces to capture on.
    interfaces: tuple[str, ...] = ()
    #: How long a one-way record waits for its other direction.
    join_seconds: float = Field(default=1, ge=0, le=300)
    #: One packet in this many is counted, by exporters that do not say so.
    sampling: int | None = Field(default=None, ge=1)
    #: Where to serve Prometheus metrics.
    metrics: Listening | None = None

    @property
    def hears_anybody(self) -> bool:
        """Whether any other machine may send flow records."""
        return not self.exporters and not all(is_loopback(address.host) for address in self.listen)

    def overridden(self, **options: object) -> "WatchSettings":
        """With the options that are given in place of the settings. Any source given replaces every source here."""
        sources = {"logs", "listen", "interfaces"}
        given = {name: value for name, value in options.items() if value not in (None, [])}
        checked = check(WatchSettings, given, "the options")
        changed = {*given, *sources} if sources & set(given) else set(given)
        return self.model_copy(update={name: getattr(checked, name) for name in changed})


class AdoptionSettings(Strict):
    #: Whether a model that passes its shadow goes on without a person's word.
    automatic: bool = True
    shadow_hours: float = Field(default=24, gt=0)
    partial_hours: float = Field(default=24, gt=0)
    probation_hours: float = Field(default=72, gt=0)
    #: The share of traffic that a model decides in its partial stage.
    share: float = Field(default=0.25, gt=0, lt=1)
    #: No stage is judged on fewer flows.
    least_flows: int = Field(default=10_000, ge=1)


class SiteSettings(Strict):
    version: Literal[1] = 1
    #: Incidents without a verdict are deleted this long after their last change.
    keep_days: float = Field(default=90, gt=0)
    watch: WatchSettings = WatchSettings()
    detection: DetectionSettings = DetectionSettings()
    #: How flows are anonymised before anything is stored or trained on: a preset's name, or a policy's table.
    anonymize: SitePolicy | None = None
    zero_trust: ZeroTrustSettings | None = None
    adoption: AdoptionSettings = AdoptionSettings()
    outputs: dict[str, Destination] = Field(default_factory=dict, max_length=32)
    response: ResponseSettings = ResponseSettings()
    #: The server that writes summaries. With none, they come from a template.
    summaries: LanguageModel | None = None

    @model_validator(mode="after")
    def _blocks_true_addresses(self) -> Self:
        if self.response.enforcers and self.hides_addresses:
            raise ValueError('a firewall needs true addresses; set addresses = "keep" under [anonymize]')
        return self

    @property
    def hides_addresses(self) -> bool:
        return bool(self.anonymize and self.anonymize.hides("src_addr", "dst_addr"))
