"""Small made-up examples and federations."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.features import FULL_WEIGHT, Examples, encode_numbers
from tocsin.federation import LocalLink, Member, Rules, Site, fingerprint
from tocsin.federation.messages import decode


def examples(rows, seed=0):
    """Scans are short, floods go to port 80 with many packets, and 1% of labels are wrong."""
    random = np.random.default_rng(seed)
    duration, packets = random.lognormal(0, 2, rows), random.geometric(0.1, rows)
    port = random.choice([22, 53, 80, 443], rows)
    classes = np.select([duration < 0.2, (port == 80) & (packets > 8)], [1, 2], 0)
    classes = np.where(random.random(rows) < 0.01, classes == 0, classes)
    size = np.where(random.random(rows) < 0.2, np.nan, random.integers(40, 1500, rows))
    columns = {"duration": duration, "src_packets": packets, "dst_port": port, "src_bytes": size}
    codes = {name: encode_numbers(values) for name, values in columns.items()}
    return Examples(codes, classes.astype(np.uint8), np.full(rows, FULL_WEIGHT, np.uint8))


def deal(whole, count):
    return [Site(f"s{number:02}", whole.take(np.arange(number, len(whole), count))) for number in range(count)]


def error(model, test):
    return np.mean((model.predictor.probability(test.codes, len(test)) > 0.5) != test.attack)


class Network(LocalLink):
    """Deployed sites on a link that records everything, and loses the replies for which `lose(name, kind)` is true."""

    def __init__(self, sites, steps, ledgers=None, **rules):
        self.sites, self.steps, self.ledgers = {site.name: site for site in sites}, steps, ledgers or {}
        self.identities = {name: Ed25519PrivateKey.generate() for name in self.sites}
        roster = {name: fingerprint(key.public_key()) for name, key in self.identities.items()}
        self.rules = Rules(roster=roster, **rules)
        self.lose = lambda name, kind: False
        self.log = []
        super().__init__(map(self.start, self.sites))

    def start(self, name, **changes):
        """The member that a restart of this site would give."""
        settings = {"steps": self.steps, "rules": self.rules, "identity": self.identities[name], **changes}
        return Member(self.sites[name], ledger=self.ledgers.get(name), **settings)

    def exchange(self, messages):
        replies = super().exchange(messages)
        self.log += [(name, messages[name], reply) for name, reply in replies.items()]
        return {name: reply for name, reply in replies.items() if not self.lose(name, decode(messages[name])["kind"])}

    def sent(self, name, kind):
        """The (request, reply) pairs in which a site gave this kind of reply."""
        pairs = ((request, decode(reply)) for site, request, reply in self.log if site == name)
        return [(request, reply) for request, reply in pairs if reply["kind"] == kind]
