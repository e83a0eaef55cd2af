"""Read each frame's link, IP and transport headers into a table of packets."""

import numpy as np

from tocsin.flows.capture.frames import AT, CAPTURED, LENGTH, LINK, TIME, Frames
from tocsin.flows.capture.octets import IPV4_MAPPED, Bytes, Numbers, u8, u16, u32
from tocsin.jit import kernel

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132

# The columns of a table of packets. An end is four words of address and a port.
SRC, DST, PORT = 0, 5, 4
PROTOCOL, KIND, SEEN, IP_BYTES, PAYLOAD, PAYLOAD_AT, PAYLOAD_END, HEAD, FLAGS, SEQUENCE, ACKED, WINDOW = range(10, 22)
PACKET_COLUMNS = 22
# PAYLOAD is the length on the wire; PAYLOAD_AT and PAYLOAD_END bound what was captured of it.
# HEAD is the payload's first four bytes, or ICMP's header.
# A fragment has no transport header, and uses those columns for its own.
FRAGMENT_ID, FRAGMENT_OFFSET, MORE_FRAGMENTS = SEQUENCE, ACKED, FLAGS

# What KIND can be.
WHOLE, FRAGMENT, NOT_IP, UNKNOWN_LINK, BAD_HEADER = range(5)

ETHERNET, RAW_IP = 1, 101
BARE = 1 << 16
"""Plus an EtherType: the link type of a frame whose link header the kernel has taken off."""

_IPV4, _IPV6, _MPLS, _PPPOE = 0x0800, 0x86DD, 0x8847, 0x8864
_BY_VERSION, _PPP, _UNKNOWN = -1, -2, -3


def dissect(frames: Frames) -> Numbers:
    packets = np.zeros((len(frames.table), PACKET_COLUMNS), np.int64)
    _dissect(np.frombuffer(frames.data, np.uint8), frames.table, packets)
    return packets


@kernel
def _dissect(data: Bytes, frames: Numbers, packets: Numbers) -> None:
    for row in range(len(frames)):
        frame, packet = frames[row], packets[row]
        end = frame[AT] + frame[CAPTURED]
        packet[SEEN] = frame[TIME]
        kind, at = _find_ip(data, frame[AT], end, frame[LINK])
        if kind == WHOLE:
            kind = _read_ip(data, at, end, frame[AT] + frame[LENGTH] - at, packet)
        if kind == WHOLE:
            kind = _read_transport(data, packet)
        packet[KIND] = kind


@kernel
def _find_ip(data: Bytes, at: int, end: int, link: int) -> tuple[int, int]:
    """Step over the link header and any tags. Link types are those of tcpdump.org/linktypes.html."""
    if link >= BARE:
        carried = link - BARE
    elif end - at < 20:
        return NOT_IP, at
    elif link == ETHERNET:
        carried, at = u16(data, at + 12), at + 14
    elif link == 113:  # Linux cooked
        carried, at = u16(data, at + 14), at + 16
    elif link == 276:  # Linux cooked, version 2
        carried, at = u16(data, at), at + 20
    elif link in (0, 108):  # BSD loopback, whose number for IPv6 differs by system
        carried, at = _BY_VERSION, at + 4
    elif link in (12, 14, RAW_IP, 228, 229):
        carried = _BY_VERSION
    elif link in (9, 50):
        carried, at = _PPP, at + (2 if u16(data, at) == 0xFF03 else 0)
    elif link == 51:
        carried = _PPPOE
    else:
        return UNKNOWN_LINK, at
    while at + 8 <= end:
        if carried in (_IPV4, _IPV6):
            return WHOLE, at
        if carried == _BY_VERSION:
            version = u8(data, at) >> 4
            carried = _IPV4 if version == 4 else _IPV6 if version == 6 else _UNKNOWN
        elif carried in (0x8100, 0x88A8, 0x9100):
            carried, at = u16(data, at + 2), at + 4
        elif carried in (_MPLS, _MPLS + 1):
            carried, at = _BY_VERSION if u8(data, at + 2) & 1 else _MPLS, at + 4
        elif carried == _PPPOE:
            carried, at = _PPP, at + 6
        elif carried == _PPP:
            short = u8(data, at) & 1
            protocol = u8(data, at) if short else u16(data, at)
            carried = _BY_VERSION if protocol in (0x21, 0x57) else _MPLS if protocol == 0x281 else _UNKNOWN
            at += 2 - short
        else:
            break
    return BAD_HEADER if carried in (_IPV4, _IPV6) else NOT_IP, at


@kernel
def _read_ip(data: Bytes, at: int, end: int, on_wire: int, packet: Numbers) -> int:
    """A length of 0, as segmentation offload leaves it, is taken from the frame."""
    version, offset, more = u8(data, at) >> 4, 0, 0
    if version == 4 and at + 20 <= end:
        size, protocol = u16(data, at + 2) or on_wire, u8(data, at + 9)
        after = at + (u8(data, at) & 15) * 4
        if after < at + 20:
            return BAD_HEADER
        packet[SRC + 2] = packet[DST + 2] = IPV4_MAPPED
        packet[SRC + 3], packet[DST + 3] = u32(data, at + 12), u32(data, at + 16)
        packet[FRAGMENT_ID] = u16(data, at + 4)
        offset, more = (u16(data, at + 6) & 0x1FFF) * 8, u8(data, at + 6) >> 5 & 1
    elif version == 6 and at + 40 <= end:
        size, protocol, after = 40 + u16(data, at + 4), u8(data, at + 6), at + 40
        if size == 40 and protocol != 59:
            size = on_wire
        for word in range(4):
            packet[SRC + word], packet[DST + word] = u32(data, at + 8 + 4 * word), u32(data, at + 24 + 4 * word)
        while protocol in (0, 43, 44, 51, 60) and not offset and not more:
            if after + 8 > end:
                return BAD_HEADER
            length = (u8(data, after + 1) + 2) * 4 if protocol == 51 else (u8(data, after + 1) + 1) * 8
            if protocol == 44:
                length, offset, more = 8, u16(data, after + 2) & 0xFFF8, u8(data, after + 3) & 1
                packet[FRAGMENT_ID] = u32(data, after + 4)
            protocol, after = u8(data, after), after + length
    else:
        return BAD_HEADER
    end = min(end, at + size)
    if after > end:
        return BAD_HEADER
    packet[PROTOCOL], packet[IP_BYTES], packet[PAYLOAD] = protocol, size, at + size - after
    packet[PAYLOAD_AT], packet[PAYLOAD_END] = after, end
    packet[FRAGMENT_OFFSET], packet[MORE_FRAGMENTS] = offset, more
    return FRAGMENT if offset or more else WHOLE


@kernel
def _read_transport(data: Bytes, packet: Numbers) -> int:
    at, end, protocol = packet[PAYLOAD_AT], packet[PAYLOAD_END], packet[PROTOCOL]
    if protocol not in (TCP, UDP, SCTP, ICMP, ICMPV6):
        return WHOLE
    if at + (16 if protocol == TCP else 4) > end:
        return BAD_HEADER
    header = 12 if protocol == SCTP else 8
    if protocol == TCP:
        header = (u8(data, at + 12) >> 4) * 4
        packet[SEQUENCE], packet[ACKED] = u32(data, at + 4), u32(data, at + 8)
        packet[FLAGS], packet[WINDOW] = u8(data, at + 13) & 63, u16(data, at + 14)
        if not 20 <= header <= packet[PAYLOAD]:
            return BAD_HEADER
    if protocol in (ICMP, ICMPV6):
        packet[HEAD] = u32(data, at)
    else:
        packet[SRC + PORT], packet[DST + PORT] = u16(data, at), u16(data, at + 2)
        if at + header + 4 <= end:
            packet[HEAD] = u32(data, at + header)
    packet[PAYLOAD], packet[PAYLOAD_AT] = max(packet[PAYLOAD] - header, 0), min(at + header, end)
    return WHOLE
