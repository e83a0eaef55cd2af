"""Fuzz the NetFlow and IPFIX reader."""

from harness import ExportReader, fuzz

# isort: split
from flows.exports import BASIC, SENT, VARIABLE, basic, data, message, options_template, v5, whole
from flows.packets import pcap, udp

EXTRA = [(152, 8), (153, 8), (22, 4), (21, 4), (48, 1), (61, 1), (10, 2), (23, 8), (231, 8), (233, 1), (82, VARIABLE)]
VALUES = [SENT * 1000, SENT * 1000, 1, 2, 1, 1, 1, 9, 9, 2, b"eth0"]
OPTIONS = [(2, 4), (48, 1), (34, 4), (305, 8), (306, 8), (160, 8)]

seeds = [v5(basic(), basic(2)) * 2, pcap([udp(payload=whole(9, BASIC, basic()))])]
for version in (9, 10):
    options = options_template(version, OPTIONS[:1], OPTIONS[1:]) + data(OPTIONS, [1, 1, 10, 1, 9, 5], number=300)
    seeds.append(message(version, options) + whole(version, BASIC + EXTRA, basic() + VALUES))
    seeds.append(whole(version, [(27, 16), (28, 16), (4, 1), (139, 2), (154, 8)], ["::1", "::2", 58, 1, 2**63]))
fuzz(ExportReader, seeds)
