"""Fuzz the pcap and pcapng reader."""

from harness import CaptureReader, fuzz

# isort: split
from flows.packets import CLIENT, SERVER, conversation, ethernet, icmp, ip, pcap, pcapng, udp, udp_segment

SIX = ("2001:db8::1", "2001:db8::2")
SEGMENT = udp_segment(1, 2, bytes(16))
TAGS = [b"\x81\x00\x00\x01\x08\x00", b"\x88\x47\x00\x00\x01\x00", b"\x88\x64\x11\x00\x00\x01\x00\x23\x00\x21"]

fragments = [
    ip(*ends, 17, SEGMENT[at : at + 16], fragment=(1, at, not at)) for ends in (SIX, (CLIENT, SERVER)) for at in (0, 16)
]
seeds = [
    pcap(map(ethernet, conversation("ShADdFfA", data=b"GET ")), link=1),
    pcap([bytes(12) + tag + udp() for tag in TAGS], link=1, order=">"),
    pcap(fragments),
    pcapng([icmp(*SIX, 128), ip(*SIX, 0, bytes([17, 0]) + bytes(6) + SEGMENT)], nanoseconds=True),
]
fuzz(CaptureReader, seeds)
