"""What a deployed site trains on: the files that site.toml names, and the verdicts in its store."""

from functools import partial

from tocsin.anonymization import Policy, Recorded, fixed_presets
from tocsin.deployment.messages import NO_POLICY, RefusedError
from tocsin.deployment.site.folder import SiteFolder
from tocsin.features import Examples
from tocsin.features.trail import TRAIL
from tocsin.features.zero_trust import ZeroTrust
from tocsin.flows import ReadOptions, Tally
from tocsin.methods.sites import read_examples
from tocsin.site import Home


def gather(site: SiteFolder, tally: Tally, *, trail: bool = False, wanted: str | None = None) -> Examples:
    """The site's labelled flows, with only the features that its rules let out.

    `wanted` names the run's anonymisation policy, as its ticket does. With none, the site's own is used.
    """
    settings, parts, recorded = site.settings, [], Recorded()
    only = None if settings.rules.features == "all" else settings.rules.features
    trail = trail and (only is None or TRAIL in only)
    with Home(site.home) as home:
        own = home.settings
        networks = own.detection.home_networks
        policy = _agreed(own.anonymize, wanted) if wanted else own.anonymize
        read = partial(
            read_examples, tally=tally, home=networks, only=only, trail=trail, anonymization=policy, recorded=recorded
        )
        if settings.verdicts and len(judged := home.labelled_flows()):
            parts.append(read(judged))
    if settings.data:
        reading = settings.reading.model_dump()
        reading["incidents"] = settings.reading.incidents and site.path / settings.reading.incidents.expanduser()
        paths = [site.path / path.expanduser() for path in settings.data]
        zero_trust = ZeroTrust.load(own.zero_trust) if own.zero_trust else None
        parts.append(read(paths, ReadOptions(**reading), zero_trust=zero_trust))
    if wanted == NO_POLICY and (earlier := recorded.policy()):
        raise _mismatch(earlier)
    return parts[0] if len(parts) == 1 else Examples.join(parts)


def _agreed(own: Policy | None, wanted: str) -> Policy | None:
    """A site with no policy takes up the run's preset, or the model could tell it from the others by its numbers."""
    if own and own.model_id != wanted:
        raise _mismatch(own)
    if own or wanted == NO_POLICY:
        return own
    if preset := _preset_like(wanted):
        return fixed_presets()[preset]
    raise RefusedError("the run's anonymisation policy is no preset, and the site has not set it under [anonymize]")


def _mismatch(own: Policy) -> RefusedError:
    """Only a preset is named. Another policy may hold the site's medians, which could be guessed from its id."""
    if preset := _preset_like(own.model_id):
        return RefusedError(f"it anonymises its flows, so the run needs --anonymize {preset}")
    return RefusedError("it anonymises its flows under a policy of its own; get that file, and give it to --anonymize")


def _preset_like(model_id: str) -> str | None:
    return next((name for name, preset in fixed_presets().items() if preset.model_id == model_id), None)
