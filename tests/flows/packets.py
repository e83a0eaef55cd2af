"""Build packets and capture files."""

import socket
import struct

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
T0 = 1_700_000_000
CLIENT, SERVER = "192.0.2.1", "198.51.100.2"


def ip(src, dst, protocol, payload, *, fragment=None):
    """`fragment` is an id, an offset in bytes and whether more follow."""
    identity, offset, more = fragment or (0, 0, False)
    if ":" not in src:
        place = offset // 8 | more << 13
        header = struct.pack(">BxHHHBBxx", 0x45, 20 + len(payload), identity, place, 64, protocol)
        return header + socket.inet_aton(src) + socket.inet_aton(dst) + payload
    if fragment:
        protocol, payload = 44, struct.pack(">BxHI", protocol, offset | more, identity) + payload
    addresses = socket.inet_pton(socket.AF_INET6, src) + socket.inet_pton(socket.AF_INET6, dst)
    return struct.pack(">B3xHBB", 0x60, len(payload), protocol, 64) + addresses + payload


def udp_segment(src_port, dst_port, payload):
    return struct.pack(">HHHxx", src_port, dst_port, 8 + len(payload)) + payload


def udp(src=CLIENT, src_port=40000, dst=SERVER, dst_port=9999, payload=b"hello"):
    return ip(src, dst, 17, udp_segment(src_port, dst_port, payload))


def tcp(src, src_port, dst, dst_port, flags, sequence=0, acked=0, payload=b""):
    return ip(src, dst, 6, struct.pack(">HHIIBBH4x", src_port, dst_port, sequence, acked, 0x50, flags, 999) + payload)


def icmp(src, dst, kind, code=0):
    return ip(src, dst, 58 if ":" in src else 1, struct.pack(">BB6x", kind, code) + b"ping")


def conversation(script, *, client=CLIENT, server=SERVER, port=40000, service=8000, first=1000, data=b"x" * 100):
    """TCP packets from Zeek's history letters, upper case for the client. `T` repeats the last data."""
    meanings = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": PSH | ACK, "T": PSH | ACK, "F": FIN | ACK, "R": RST}
    ends, sent, packets = [(client, port), (server, service)], [first, 5000], []
    for letter in script:
        side, flags = int(letter.islower()), meanings[letter.upper()]
        payload = data if flags & PSH else b""
        sent[side] -= len(payload) * (letter in "Tt")
        packets.append(tcp(*ends[side], *ends[1 - side], flags, sent[side] % 2**32, sent[1 - side] % 2**32, payload))
        sent[side] += len(payload) + bool(flags & (SYN | FIN))
    return packets


def ether_type(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(packet):
    return (b"\x02" * 12 + ether_type(packet) + packet).ljust(60, b"\0")


def timed(frames, step=1000):
    """Pairs of microseconds and a frame; frames that have no time come a millisecond apart."""
    return [frame if isinstance(frame, tuple) else (T0 * 10**6 + n * step, frame) for n, frame in enumerate(frames)]


def pcap(frames, *, link=101, order="<", nanoseconds=False, snap=1 << 18):
    parts = [struct.pack(order + "IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, snap, link)]
    for time, frame in timed(frames):
        fraction = time % 10**6 * (1000 if nanoseconds else 1)
        parts += [struct.pack(order + "4I", time // 10**6, fraction, len(frame[:snap]), len(frame)), frame[:snap]]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def pcapng(frames, *, link=101, order="<", nanoseconds=False):
    resolution = struct.pack(order + "HHB3x", 9, 1, 9) if nanoseconds else b""
    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(order + "H6x", 147), order),
        block(1, struct.pack(order + "H6x", link) + resolution, order),
        block(0xBAD, b"a block of another kind", order),
    ]
    for time, frame in timed(frames):
        high, low = divmod(time * (1000 if nanoseconds else 1), 2**32)
        parts.append(block(6, struct.pack(order + "5I", 1, high, low, len(frame), len(frame)) + frame, order))
    return b"".join(parts)
