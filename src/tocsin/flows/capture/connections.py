"""The table of open connections, and how a packet changes its row. States, history and timeouts follow Zeek's."""

import numpy as np

from tocsin.flows.capture import packets as p
from tocsin.flows.capture.octets import Numbers
from tocsin.flows.protocols import ICMP_REPLIES
from tocsin.flows.tcp import ACK, FIN, RST, SYN
from tocsin.jit import kernel

# A row is two sides, the first speaker's first, and then what they share. A side starts as a packet's end does.
PACKETS, BYTES, PAYLOAD, FLAGS, HEAD, STATE, FIRST_SEQUENCE, NEXT_SEQUENCE, NOTED = range(5, 14)
SIDE = 14
PROTOCOL, HASH, START, LAST, DEADLINE, HISTORY = range(2 * SIDE, 2 * SIDE + 6)
COLUMNS = HISTORY + 2

# A TCP side's STATE. PARTIAL was first seen after its handshake; ABORTED sent FIN and then RST.
INACTIVE, PARTIAL, SYN_SENT, SYN_ACK_SENT, ESTABLISHED, CLOSED, ABORTED, RESET = range(8)

# HISTORY is two words of twelve letters each: five bits a letter, the highest for the second side.
LETTERS = " SHADFRIQTW"
_S, _H, _A, _D, _F, _R, _I, _Q, _T, _W = range(1, len(LETTERS))

ENDED = -1
"""The DEADLINE of a connection whose ports a newer one has taken."""
_SECOND = 10**6
_UNANSWERED = _CLOSING = 5 * _SECOND
_DNS_IDLE, _IDLE, _TCP_IDLE, _INTERACTIVE_IDLE = 10 * _SECOND, 60 * _SECOND, 300 * _SECOND, 3600 * _SECOND


def _icmp_keys() -> Numbers:
    """What stands in for the ports of an ICMP type that has a request and a reply; 0 for the other types."""
    keys = np.zeros((2, 256), np.int64)
    for version, name in enumerate(("icmp", "ipv6-icmp")):
        for request, reply in ICMP_REPLIES[name].items():
            keys[version, [request, reply]] = 256 + request
    return keys


_ICMP_KEYS = _icmp_keys()


@kernel
def rebuild_index(table: Numbers, count: int, index: Numbers) -> None:
    """`index` holds row numbers by hash, or -1. Its size is a power of two, and it is never over half full."""
    for row in range(count):
        slot = table[row, HASH] & len(index) - 1
        while index[slot] >= 0:
            slot = slot + 1 & len(index) - 1
        index[slot] = row


@kernel
def count_packets(packets: Numbers, table: Numbers, count: int, index: Numbers, secret: Numbers) -> int:
    """Add packets to the first `count` rows, or to new ones, for which there must be zeroed room. Gives the count."""
    for number in range(len(packets)):
        packet = packets[number]
        protocol, now = packet[p.PROTOCOL], packet[p.SEEN]
        if protocol in (p.ICMP, p.ICMPV6):
            kind = packet[p.HEAD] >> 24
            paired = _ICMP_KEYS[0 if protocol == p.ICMP else 1, kind]
            packet[p.SRC + p.PORT], packet[p.DST + p.PORT] = paired or kind, paired or packet[p.HEAD] >> 16 & 255
        # Both directions hash alike, and traffic cannot aim at one slot without the secret.
        src = dst = secret[5] + protocol
        for word in range(5):
            src += packet[p.SRC + word] * secret[word]
            dst += packet[p.DST + word] * secret[word]
        hashed = ((src ^ src >> 29) * secret[6] + (dst ^ dst >> 29) * secret[6]) >> 32 & 0xFFFFFFFF
        slot, side = hashed & len(index) - 1, -1
        while index[slot] >= 0:
            if table[index[slot], HASH] == hashed:
                side = _side_of(packet, table[index[slot]])
                if side >= 0:
                    break
            slot = slot + 1 & len(index) - 1
        if side >= 0 and _is_over(table[index[slot]], side, packet):
            table[index[slot], DEADLINE], side = ENDED, -1
        if side < 0:
            index[slot], side, count = count, 0, count + 1
            for word in range(5):
                table[count - 1, word], table[count - 1, SIDE + word] = packet[p.SRC + word], packet[p.DST + word]
            table[count - 1, PROTOCOL], table[count - 1, HASH] = protocol, hashed
        _count(table[index[slot]], side, packet, now)
    return count


@kernel
def _side_of(packet: Numbers, row: Numbers) -> int:
    """Where the sender's side starts in the row, or -1 if the row is another connection's."""
    forward = backward = row[PROTOCOL] == packet[p.PROTOCOL]
    for word in range(5):
        src, dst = packet[p.SRC + word], packet[p.DST + word]
        forward &= (row[word] == src) & (row[SIDE + word] == dst)
        backward &= (row[word] == dst) & (row[SIDE + word] == src)
    return 0 if forward else SIDE if backward else -1


@kernel
def _is_over(row: Numbers, side: int, packet: Numbers) -> bool:
    """Whether the connection has timed out, or the packet opens another on the same ports."""
    if packet[p.SEEN] > row[DEADLINE]:
        return True
    if packet[p.PROTOCOL] != p.TCP or packet[p.FLAGS] & (SYN | ACK) != SYN:
        return False
    own, other = row[side + STATE], row[SIDE - side + STATE]
    if max(own, other) > CLOSED or min(own, other) == CLOSED:
        return True
    return bool(own != INACTIVE and own != SYN_SENT and packet[p.SEQUENCE] != row[side + FIRST_SEQUENCE])


@kernel
def _count(row: Numbers, side: int, packet: Numbers, now: int) -> None:
    protocol = packet[p.PROTOCOL]
    if row[PACKETS] + row[SIDE + PACKETS] == 0:
        row[START] = row[LAST] = now
    elif min(row[STATE], row[SIDE + STATE]) < CLOSED:
        row[START], row[LAST] = min(row[START], now), max(row[LAST], now)
    if row[side + PAYLOAD] == 0 and row[side + HEAD] == 0:
        row[side + HEAD] = packet[p.HEAD]
    row[side + PACKETS] += 1
    row[side + BYTES] += packet[p.IP_BYTES]
    port = min(row[p.PORT], row[SIDE + p.PORT])
    if protocol != p.TCP:
        row[side + PAYLOAD] += packet[p.PAYLOAD]
        if protocol == p.UDP:
            _note(row, side, np.int64(_D))
        row[DEADLINE] = row[LAST] + (_DNS_IDLE if protocol == p.UDP and port == 53 else _IDLE)
        return
    row[side + FLAGS] |= packet[p.FLAGS]
    _follow_stream(row, side, packet)
    _change_state(row, side, packet[p.FLAGS], packet[p.PAYLOAD])
    least, most = min(row[STATE], row[SIDE + STATE]), max(row[STATE], row[SIDE + STATE])
    if least == INACTIVE and most in (SYN_SENT, SYN_ACK_SENT):
        row[DEADLINE] = row[START] + _UNANSWERED
    elif most > CLOSED or (most == CLOSED and least in (INACTIVE, CLOSED)):
        row[DEADLINE] = row[LAST] + _CLOSING
    else:
        row[DEADLINE] = row[LAST] + (_INTERACTIVE_IDLE if port in (21, 22, 23, 513) else _TCP_IDLE)


@kernel
def _note(row: Numbers, side: int, letter: np.int64) -> None:
    """Add a letter to the history, unless this side has it already."""
    if not row[side + NOTED] >> letter & 1:
        row[side + NOTED] |= 1 << letter
        word = HISTORY + 1 if row[HISTORY] >> 55 else HISTORY
        row[word] = row[word] << 5 | letter | (16 if side else 0)


@kernel
def _advance(row: Numbers, side: int, sequence: int) -> bool:
    """Count the payload up to a sequence number, so that lost packets count and repeated ones do not."""
    ahead = (sequence - row[side + NEXT_SEQUENCE]) & 0xFFFFFFFF
    if not 0 < ahead < 1 << 31:
        return False
    if row[side + STATE] < CLOSED:
        row[side + PAYLOAD] += ahead
        row[side + NEXT_SEQUENCE] = sequence & 0xFFFFFFFF
    return True


@kernel
def _follow_stream(row: Numbers, side: int, packet: Numbers) -> None:
    flags, size, other = packet[p.FLAGS], packet[p.PAYLOAD], SIDE - side
    control = flags & (SYN | FIN | RST)
    if control == SYN:
        letter = _H if flags & ACK else _S
    elif control:
        letter = _F if control == FIN else _R if control == RST else _I if flags & FIN and flags & RST else _Q
    else:
        letter = _D if size else _A if flags & ACK else 0
    if letter:
        _note(row, side, np.int64(letter))
    if flags & RST:
        return
    if packet[p.WINDOW] == 0 and row[other + STATE] != CLOSED and row[side + STATE] <= CLOSED:
        _note(row, side, np.int64(_W))
    first = packet[p.SEQUENCE] + (1 if flags & SYN else 0)
    if row[side + STATE] == INACTIVE or (flags & SYN and packet[p.SEQUENCE] != row[side + FIRST_SEQUENCE]):
        row[side + FIRST_SEQUENCE], row[side + NEXT_SEQUENCE] = packet[p.SEQUENCE], first & 0xFFFFFFFF
    if not _advance(row, side, first + size) and size:
        _note(row, side, np.int64(_T))
    if flags & ACK and row[other + STATE] != INACTIVE:
        _advance(row, other, packet[p.ACKED])


@kernel
def _change_state(row: Numbers, side: int, flags: int, size: int) -> None:
    own, other = row[side + STATE], row[SIDE - side + STATE]
    if own == INACTIVE and flags & SYN:
        if other in (SYN_SENT, SYN_ACK_SENT):
            own = other = ESTABLISHED
        else:
            own = SYN_SENT if not flags & ACK else ESTABLISHED if other else SYN_ACK_SENT
    elif own == INACTIVE and flags & ACK and other == SYN_ACK_SENT and not flags & RST:
        own = other = ESTABLISHED
    elif own == INACTIVE and (size or other != SYN_SENT):
        own = PARTIAL
    if flags & RST:
        own = RESET if own < CLOSED else ABORTED if own == CLOSED and other != CLOSED else own
    elif flags & FIN and own < CLOSED:
        own, other = CLOSED, CLOSED if other == ABORTED else other
    row[side + STATE], row[SIDE - side + STATE] = own, other
