"""Policies by name, as a TOML file would write them. Each lies on top of `default`."""

from typing import Any

_PAPER = {
    "addresses": "black-marker",
    "start": "black-marker",
    **dict.fromkeys(("duration", "src_flags", "dst_flags", "state"), "keep"),
}
_LOW_OR_HIGH = {"technique": "bins", "edges": [1023]}
_FINE = {"technique": "powers", "steps": 16}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "mac": "black-marker",
        "addresses": "pseudonym",
        "src_port": _LOW_OR_HIGH,
        "start": {"technique": "round", "step": 60},
        "duration": "powers",
        "counters": "powers",
        # Free text: the name of a rule or a case may hold an address, a domain or a person.
        "attack_name": "black-marker",
    },
    "prefixes": {"addresses": "prefix-preserving"},
    # Fine enough to tell a timer's calls from other traffic.
    "site": {"start": {"technique": "round", "step": 1}, "duration": _FINE, "counters": _FINE},
    # Voorham (2022), who counts neither durations nor TCP flags as sensitive.
    "binning": {
        **_PAPER,
        "ports": _LOW_OR_HIGH,
        "protocol": {"technique": "among", "values": [1, 6, 17], "merge": True},
        "packets": {"technique": "bins", "edges": [2]},
        "bytes": "median",
    },
    "black-marker": {**_PAPER, **dict.fromkeys(("ports", "protocol", "counters"), "black-marker")},
}
