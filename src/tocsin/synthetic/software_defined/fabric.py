"""Who is on the software-defined network, and its policy."""

import numpy as np

from tocsin.synthetic.network import Network

OPENFLOW, CONTROLLER_API, CLUSTER, TELEMETRY, NETCONF = 6653, 8181, 2550, 1883, 830


class Fabric(Network):
    """Ten switches under three controllers carry forty hosts.

    The enterprise has 15 workstations, four servers and a resolver; the edge has 12 meters; and the backbone has a
    historian, a management station and six optical nodes.
    """

    def __init__(self, *, seed: int) -> None:
        super().__init__(seed=seed, site=0, hosts=15)
        base = self.gateway - 1
        self.meters = base + 0x401 + np.arange(12)
        self.backbone = base + 0x501 + np.arange(8)
        self.historian, self.manager = self.backbone[:2].tolist()
        self.optical = self.backbone[2:]
        self.controllers = base + 0x601 + np.arange(3)
        self.switches = base + 0x60B + np.arange(10)
        self.admins = self.workstations[:3]
        #: Who logs in at each host. Devices do so with a certificate.
        self.accounts = {
            int(address): f"{kind}{number}"
            for kind, addresses in {
                "admin": self.admins,
                "user": self.workstations[3:],
                "server": np.append(self.servers, self.resolver),
                "meter": self.meters,
                "backbone": self.backbone,
                "controller": self.controllers,
                "switch": self.switches,
            }.items()
            for number, address in enumerate(addresses, 1)
        }


POLICY = f"""\
# The policy of a synthetic network.
critical = ["10.0.5.1", "10.0.6.0/24"]  # the historian, the controllers and the switches

[segments.enterprise]
networks = ["10.0.0.0/22"]
sensitivity = 0.3

[segments.edge]
networks = ["10.0.4.0/24"]
sensitivity = 0.6

[segments.backbone]
networks = ["10.0.5.0/24"]
sensitivity = 0.8

[segments.control]
networks = ["10.0.6.0/24"]
sensitivity = 1.0

[groups]
admins = ["admin1", "admin2", "admin3"]

[[access]]
from = "enterprise"
to = "outside"
ports = [80, 123, 443]
megabytes_per_hour = 200

[[access]]
from = "enterprise"
to = "10.0.0.0/24"
ports = [22, 53, 80, 443, 445]

[[access]]
from = "outside"
to = ["10.0.0.10", "10.0.0.11"]
protocols = "tcp"
ports = [22, 25, 443]

[[access]]
from = "10.0.0.13"  # the monitor
to = "enterprise"

[[access]]
from = "enterprise"
to = ["enterprise", "edge", "backbone", "control"]
groups = "admins"
protocols = "tcp"
ports = [22, 445, 3389, {CONTROLLER_API}]
days = "mon-fri"
hours = "07:00-20:00"

[[access]]
from = "edge"
to = "10.0.5.1"
protocols = "tcp"
ports = {TELEMETRY}
megabytes_per_hour = 1

[[access]]
from = "10.0.5.2"  # the management station
to = ["edge", "backbone"]
ports = [22, {NETCONF}]

[[access]]
from = "control"
to = "control"
protocols = "tcp"
ports = [{CLUSTER}, {OPENFLOW}]
"""
