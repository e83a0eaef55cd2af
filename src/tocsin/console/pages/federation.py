"""This site's part in its federation, and the hub if it lives in the same home."""

from collections import deque
from functools import lru_cache
from pathlib import Path

from flask import Blueprint
from werkzeug import Response

from tocsin.console.exchange import answer, home
from tocsin.deployment import HubFolder, SiteFolder, SiteStatus, hub_status, site_status
from tocsin.deployment.status import SentMessage, sent_messages

page = Blueprint("federation", __name__)
_SENT = 10


@page.get("/federation")
def federation() -> Response | str:
    site, hub = SiteFolder(home().path), HubFolder(home().path)
    status, sent = _read(site.home, _stamp(site)) if site.key_path.exists() else (None, [])
    data = {
        "site": status,
        "sent": [dict(message) | {"summary": message.summary} for message in sent],
        "hub": hub_status(hub, runs=20) if hub.settings_path.exists() else None,
    }
    return answer("federation.html", data)


def _stamp(site: SiteFolder) -> object:
    """It changes whenever the status could. A file's ctime cannot be set back, so an edit of the log shows."""
    files = [site.audit.path, site.settings_path, site.membership_path, site.certificate_path, site.seal_path]
    files += [site.ledger_path, site.path / "audit.head"]
    return str(site.service_note()), *(path.stat().st_ctime_ns if path.exists() else None for path in files)


@lru_cache(maxsize=1)
def _read(path: Path, stamp: object) -> tuple[SiteStatus, list[SentMessage]]:
    """Reading and checking the whole audit log is slow, so it is done once for each `stamp`."""
    site = SiteFolder(path)
    return site_status(site), list(reversed(deque(sent_messages(site), _SENT)))
