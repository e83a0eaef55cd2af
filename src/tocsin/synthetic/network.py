"""Who is on a site's network, whom they talk to, and when they are awake."""

import zlib
from ipaddress import IPv4Address, IPv4Network

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

DAY = 86_400
MAX_SITES = 256
MAX_HOSTS = 60_000
INSIDE = IPv4Network("10.0.0.0/8")
# Set aside for benchmarks (RFC 2544): outside every site, and nobody's real address.
OUTSIDE = IPv4Network("198.18.0.0/15")


class Network:
    """What stays the same at a site from day to day. Addresses are integers.

    Site N is 10.N.0.0/16: the gateway is 10.N.0.1, the resolver 10.N.0.2, servers follow from 10.N.0.10, and
    workstations from 10.N.2.1.
    """

    def __init__(self, *, seed: int, site: int, hosts: int) -> None:
        self._key = seed, site
        rng = self.habits("network")
        base = int(IPv4Address(f"10.{site}.0.0"))
        self.gateway = base + 1
        self.resolver = base + 2
        self.servers = base + 10 + np.arange(min(4 + hosts // 20, 240))
        self.web_server, self.login_server, self.file_server, self.monitor = self.servers[:4].tolist()
        self.workstations = base + 513 + np.arange(hosts)
        self.public_servers = self.strangers(rng, 200 + 30 * hosts)
        self.latency = rng.uniform(0.6, 2.0)
        self.appetite = rng.lognormal(0, 0.35)
        self._activity = _shares(rng.lognormal(0, 0.9, hosts))

        hours = np.arange(DAY // 60) / 60
        from_noon = (hours - rng.uniform(10, 16) + 12) % 24 - 12
        self._rhythm = _shares(rng.uniform(0.05, 0.25) + np.exp(-((from_noon / 5) ** 4)))

    def habits(self, subject: str) -> np.random.Generator:
        """A generator that gives the same draws on every day at this site."""
        return np.random.default_rng([*self._key, zlib.crc32(subject.encode())])

    def times(self, rng: np.random.Generator, count: int) -> Floats:
        """Seconds since midnight, most of them in the site's working hours."""
        return (rng.choice(len(self._rhythm), count, p=self._rhythm) + rng.random(count)) * 60

    def users(self, rng: np.random.Generator, count: int) -> Integers:
        """Workstations, some much busier than others."""
        return rng.choice(self.workstations, count, p=self._activity)

    def destinations(self, rng: np.random.Generator, count: int) -> Integers:
        """Servers on the internet, by Zipf's law: a few take most visits, and most are rare."""
        rank = (len(self.public_servers) + 1) ** rng.random(count) - 1
        return self.public_servers[rank.astype(np.int64)]

    @staticmethod
    def strangers(rng: np.random.Generator, count: int) -> Integers:
        """Any addresses on the internet. Attackers and honest hosts come from the same range."""
        return int(OUTSIDE.network_address) + rng.integers(1, OUTSIDE.num_addresses - 1, count)


def is_inside(addresses: Integers) -> NDArray[np.bool_]:
    return np.asarray((addresses & int(INSIDE.netmask)) == int(INSIDE.network_address))


def apportion(count: int, weights: Floats) -> Integers:
    """Whole parts of `count` in proportion to `weights`, none of them empty if `count` allows."""
    floor = int(count >= len(weights))
    edges = np.rint(np.cumsum(_shares(weights)) * (count - floor * len(weights))).astype(np.int64)
    return np.diff(edges, prepend=0) + floor


def _shares(weights: Floats) -> Floats:
    return weights / np.sum(weights)
