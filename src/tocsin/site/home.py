"""The folder that holds everything of one site's."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from tocsin.anonymization import KEY_FILE, Anonymizer, with_policy
from tocsin.errors import InputError, TocsinError
from tocsin.flows import Inputs
from tocsin.settings import read_toml
from tocsin.site.allow import AllowList
from tocsin.site.incidents import Incidents
from tocsin.site.models import Models
from tocsin.site.outbox import Outbox
from tocsin.site.responses import Responses
from tocsin.site.settings import SiteSettings
from tocsin.site.store import Clock, Store
from tocsin.site.summaries import Summaries
from tocsin.site.triage import Triage

STORE = "store.sqlite"
SETTINGS = "settings.toml"


class Home:
    """Each thread or process opens its own, which is quick. `create=False` refuses a folder that has no store."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True, clock: Clock = time.time) -> None:
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise TocsinError(f"{self.path} is not a folder, so it cannot be a home")
        self.is_new = not (self.path / STORE).exists()
        if self.is_new and not create:
            raise TocsinError(f"{self.path} has no store yet; run `tocsin watch`, or name another folder with --home")
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self.store = Store(self.path / STORE, clock)
        self.incidents = Incidents(self.store)
        self.triage = Triage(self.store)
        self.allow = AllowList(self.store)
        self.models = Models(self.store)
        self.outbox = Outbox(self.store)
        self.responses = Responses(self.store, lambda: self.settings)
        self.summaries = Summaries(self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @cached_property
    def settings(self) -> SiteSettings:
        """As they were when first asked for. A relative path in them starts at the home."""
        path = self.path / SETTINGS
        if not path.exists():
            return SiteSettings()
        settings = read_toml(SiteSettings, path)
        logs = tuple(log if log == "-" else str(self.path / Path(log).expanduser()) for log in settings.watch.logs)
        outputs = {
            name: output.model_copy(
                update={key: self.path / value.expanduser() for key, value in output if isinstance(value, Path)}
            )
            for name, output in settings.outputs.items()
        }
        return settings.model_copy(
            update={
                "watch": settings.watch.model_copy(update={"logs": logs}),
                "outputs": outputs,
                "zero_trust": settings.zero_trust and settings.zero_trust.under(self.path),
                "response": settings.response.under(self.path),
            }
        )

    def anonymizer(self) -> Anonymizer | None:
        """The site's policy, with the key in its home."""
        policy = self.settings.anonymize
        return Anonymizer(policy, self.path / KEY_FILE, self.settings.detection.home_networks) if policy else None

    def labelled_flows(self) -> pl.DataFrame:
        """A flow table, labelled by the verdicts given here."""
        return self.incidents.labelled_flows().drop("incident")

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the store, which holds the models too."""
        self.store.backup(Path(path))


def as_training_input(site: Inputs) -> Inputs:
    """A home stands for its labelled flows. Any other input comes back as it is."""
    if not isinstance(site, str | os.PathLike) or not (Path(site) / STORE).is_file():
        return site
    with Home(site) as home:
        flows = home.labelled_flows()
        if policy := home.settings.anonymize:
            (flows,) = with_policy(policy, [flows])
    if flows.is_empty():
        raise InputError(f"{site} has no labelled flows; give some incidents a verdict with `tocsin incidents set`")
    return flows
