"""What a deployed site trains on: the files that site.toml names, and the verdicts in its store."""

from functools import partial

from tocsin.deployment.site.folder import SiteFolder
from tocsin.features import Examples
from tocsin.features.trail import TRAIL
from tocsin.features.zero_trust import ZeroTrust
from tocsin.flows import ReadOptions, Tally
from tocsin.methods.training import read_examples
from tocsin.site import Home


def gather(site: SiteFolder, tally: Tally, *, trail: bool = False) -> Examples:
    """The site's labelled flows, with only the features that its rules let out."""
    settings, parts = site.settings, []
    only = None if settings.rules.features == "all" else settings.rules.features
    trail = trail and (only is None or TRAIL in only)
    with Home(site.home) as home:
        own = home.settings
        networks = own.detection.home_networks
        read = partial(read_examples, tally=tally, home=networks, only=only, trail=trail, policy=own.anonymize)
        if settings.verdicts and len(judged := home.labelled_flows()):
            parts.append(read(judged))
    if settings.data:
        reading = settings.reading.model_dump()
        reading["incidents"] = settings.reading.incidents and site.path / settings.reading.incidents.expanduser()
        paths = [site.path / path.expanduser() for path in settings.data]
        zero_trust = ZeroTrust.load(own.zero_trust) if own.zero_trust else None
        parts.append(read(paths, ReadOptions(**reading), zero_trust=zero_trust))
    return parts[0] if len(parts) == 1 else Examples.join(parts)
