"""A flow's trail: its source's last 20 flows, and the hosts within two hops of that source in the last minute.

A trail is a row of bytes that names no host, port or time. It travels with its flow as one column, so a flow can be
sampled, dealt to a site or stored, and still be scored as it was. A flow sees only the flows that arrived before it
and began no later than it did.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.addresses import HOME
from tocsin.features.behaviour import Facts
from tocsin.features.ends import TCP, UDP, Ends
from tocsin.features.grid import Codes
from tocsin.features.slots import Places, Records, Slots, record_type
from tocsin.jit import kernel

Bytes = NDArray[np.uint8]

TRAIL = "context_trail"
STEPS, WINDOW = 20, 60.0
#: The source's latest peers are its neighbours, the flow's own destination first. Each brings its own latest peers.
NEAR, FAR = 4, 3
NODES = 1 + NEAR + NEAR * FAR

#: The bytes that describe a flow. `KIND` is its port's role and, above three bits, the TCP flags that it sent. From
#: `AGE` on they are logarithms, 0 being absent. `AGE` is the time to the next flow in a sequence, and to the present
#: flow in the graph.
MARKS, KIND, AGE, DURATION, SRC_BYTES, DST_BYTES, SRC_PACKETS, DST_PACKETS = range(8)
FLOW_BYTES = 8
#: The bits of `MARKS`. The last two compare a flow with the present one; in the graph, `SAME_PEER` reads as `INCOMING`.
PRESENT, FAILED, IS_TCP, IS_UDP, FROM_HOME, TO_HOME, SAME_PORT, SAME_PEER = (1 << bit for bit in range(8))
INCOMING = SAME_PEER
#: A node is the flow that joins it to its parent, and then these logarithms of its own last minute.
OPENED, RECEIVED, PACKET_SIZE, SERVICES = range(FLOW_BYTES, FLOW_BYTES + 4)
NODE_BYTES = FLOW_BYTES + 4

_SEQUENCE_BYTES = STEPS * FLOW_BYTES
_WIDTH = (_SEQUENCE_BYTES + NODES * NODE_BYTES) // 2
TRAIL_TYPE = pl.Array(pl.UInt16, _WIDTH)
#: Among a flow's codes, each two bytes of the trail are one feature.
TRAIL_FEATURES = tuple(f"{TRAIL}:{place:03}" for place in range(_WIDTH))


class Part(NamedTuple):
    features: tuple[str, ...]
    words: str


#: An explanation takes each half of a trail as a whole, under these names.
TRAIL_PARTS = {
    "context_sequence": Part(TRAIL_FEATURES[: _SEQUENCE_BYTES // 2], f"the pattern of the source's last {STEPS} flows"),
    "context_graph": Part(TRAIL_FEATURES[_SEQUENCE_BYTES // 2 :], "who talked to whom near the source in a minute"),
}

_HOST_BITS, _KEPT = 15, 24
_PLACE = (1 << _HOST_BITS) - 1
#: A host has two rings of flows: those that it opened, and all that it took part in.
_OWN, _ALL = 0, 1
#: `serial` is the record's place and, above that, how many hosts have had the place.
_HOST = record_type(
    serial="i8",
    written=("i8", 2),
    start=("f8", (2, _KEPT)),
    peer=("i8", (2, _KEPT)),
    port=("u2", (2, _KEPT)),
    flow=("u1", (2, _KEPT, FLOW_BYTES)),
)


class Trails:
    """One site's memory of its 32,768 most active hosts. How flows are cut into batches changes nothing."""

    def __init__(self) -> None:
        self._hosts = Slots(_HOST, _HOST_BITS)

    def follow(self, flows: pl.DataFrame, ends: Ends) -> pl.Series:
        """The `TRAIL` column. It is all zeros for a flow that lacks its time or an address.

        A flow that already holds a trail keeps it: it came from flows that are no longer here.
        """
        rows = np.flatnonzero(np.isfinite(ends.start) & (ends.src.keys > 0) & (ends.dst.keys > 0))
        places = self._hosts.claim(np.column_stack([ends.src.keys[rows], ends.dst.keys[rows]]).ravel())
        trails = np.zeros((len(flows), 2 * _WIDTH), np.uint8)
        ports = ends.ports.astype(np.uint16)
        _follow(rows, places, ends.start, ports, _describe(flows, ends), self._hosts.records, trails)
        words = trails.view("<u2")
        if flows.schema.get(TRAIL) == TRAIL_TYPE:
            held = _words(flows[TRAIL])
            words = np.where(held[:, :1] > 0, held, words)
        return pl.Series(TRAIL, words, TRAIL_TYPE)

    def state(self) -> dict[str, NDArray[Any]]:
        return self._hosts.state(TRAIL)

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """A state that was saved while no trails were kept leaves the memory empty."""
        if f"{TRAIL}.records" in arrays:
            self._hosts.restore(arrays, TRAIL)


def is_trail(feature: str) -> bool:
    return feature.partition(":")[0] == TRAIL


def encode_trails(flows: pl.DataFrame) -> dict[str, Codes]:
    """The `TRAIL_FEATURES` that any of these flows has."""
    if flows.schema.get(TRAIL) != TRAIL_TYPE:
        return {}
    columns = np.ascontiguousarray(_words(flows[TRAIL]).T)
    return {TRAIL_FEATURES[place]: columns[place] for place in np.flatnonzero(columns.any(1))}


def trail_words(codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> Codes:
    """The inverse of `encode_trails`: a row for each of `rows`."""
    columns = np.zeros((_WIDTH, len(rows)), "<u2")
    for place, feature in enumerate(TRAIL_FEATURES):
        if feature in codes:
            columns[place] = codes[feature][rows]
    return np.ascontiguousarray(columns.T)


def parts_of(trails: Bytes) -> tuple[Bytes, Bytes]:
    """The sequences, of shape (flows, STEPS, FLOW_BYTES) and latest first; and the graphs, (flows, NODES, NODE_BYTES).

    A graph is the source, its `NEAR` neighbours, and then `FAR` nodes for each of those. Unused places are zero.
    """
    sequences, graphs = np.split(trails, [_SEQUENCE_BYTES], axis=1)
    return sequences.reshape(-1, STEPS, FLOW_BYTES), graphs.reshape(-1, NODES, NODE_BYTES)


def _words(column: pl.Series) -> Codes:
    if column.has_nulls():
        column = column.fill_null(pl.Series(np.zeros((1, _WIDTH), np.uint16)))
    return np.asarray(column.to_numpy(), np.uint16).reshape(-1, _WIDTH)


def _describe(flows: pl.DataFrame, ends: Ends) -> Bytes:
    described = np.zeros((len(flows), FLOW_BYTES), np.uint8)
    marks = {
        FAILED: ends.failed,
        IS_TCP: (ends.ports & TCP) > 0,
        IS_UDP: (ends.ports & UDP) > 0,
        FROM_HOME: ends.src.scopes >= HOME,
        TO_HOME: ends.dst.scopes >= HOME,
    }
    described[:, MARKS] = PRESENT + sum(bit * holds for bit, holds in marks.items())
    described[:, KIND] = Facts(flows, ends).role | (flows["src_flags"].fill_null(0).to_numpy() & 31) << 3
    measures = flows.select(
        pl.col("duration").fill_null(0) * 1000, "src_bytes", "dst_bytes", "src_packets", "dst_packets"
    )
    _fill_logarithms(measures.cast(pl.Float64).to_numpy(order="c", writable=True), described)
    return described


@kernel
def _logarithm(value: float) -> int:
    """Eight steps to a doubling, from 1."""
    return int(min(1.5 + 8 * np.log2(1 + value), 255)) if value >= 0 else 0


@kernel
def _fill_logarithms(measures: NDArray[np.float64], described: Bytes) -> None:
    for row in range(len(measures)):
        for column in range(measures.shape[1]):
            described[row, DURATION + column] = _logarithm(measures[row, column])


@kernel
def _follow(
    rows: NDArray[np.intp],
    places: Places,
    starts: NDArray[np.float64],
    ports: Codes,
    described: Bytes,
    hosts: Records,
    trails: Bytes,
) -> None:
    serials = np.empty(NODES, np.int64)
    for at, row in enumerate(rows):
        src, dst = _admit(hosts, places[2 * at]), _admit(hosts, places[2 * at + 1])
        now, port = starts[row], ports[row]
        _write(dst, _ALL, now, src["serial"], port, described[row], INCOMING)
        _write(src, _ALL, now, dst["serial"], port, described[row], 0)
        _write(src, _OWN, now, dst["serial"], port, described[row], 0)
        _sequence(src, now, dst["serial"], port, trails[row, :_SEQUENCE_BYTES])

        graph = trails[row, _SEQUENCE_BYTES:]
        serials[:] = -1
        serials[0], graph[MARKS] = src["serial"], PRESENT
        for node in range(NODES):
            host = hosts[serials[node] & _PLACE]
            # A host that has been forgotten since keeps its edge, and has no measures or neighbours.
            if host["serial"] == serials[node]:
                _measure(host, now, graph[node * NODE_BYTES :])
                if node == 0:
                    _link(host, now, port, 1, NEAR, serials, graph)
                elif node <= NEAR:
                    _link(host, now, port, 1 + NEAR + (node - 1) * FAR, FAR, serials, graph)


@kernel
def _admit(hosts: Records, claimed: int) -> Any:
    host = hosts[max(claimed, ~claimed)]
    if claimed < 0:
        host["serial"] = (host["serial"] | _PLACE) + 1 + ~claimed
        host["written"][:] = 0
    return host


@kernel
def _write(host: Any, ring: int, start: float, peer: int, port: int, flow: Bytes, marks: int) -> None:
    slot = host["written"][ring] % _KEPT
    host["start"][ring, slot], host["peer"][ring, slot], host["port"][ring, slot] = start, peer, port
    for byte in range(FLOW_BYTES):
        host["flow"][ring, slot, byte] = flow[byte]
    host["flow"][ring, slot, MARKS] |= marks
    host["written"][ring] += 1


@kernel
def _copy(host: Any, ring: int, slot: int, port: int, age: float, target: Bytes) -> None:
    for byte in range(FLOW_BYTES):
        target[byte] = host["flow"][ring, slot, byte]
    target[MARKS] |= SAME_PORT * (host["port"][ring, slot] == port)
    target[AGE] = _logarithm(1000 * age)


@kernel
def _sequence(host: Any, now: float, peer: int, port: int, sequence: Bytes) -> None:
    step, following = 0, now
    for back in range(min(host["written"][_OWN], _KEPT)):
        slot = (host["written"][_OWN] - 1 - back) % _KEPT
        start = host["start"][_OWN, slot]
        if start <= now and step < STEPS:
            _copy(host, _OWN, slot, port, abs(following - start), sequence[step * FLOW_BYTES :])
            sequence[step * FLOW_BYTES + MARKS] |= SAME_PEER * (host["peer"][_OWN, slot] == peer)
            step, following = step + 1, start


@kernel
def _link(host: Any, now: float, port: int, first: int, most: int, serials: NDArray[np.int64], graph: Bytes) -> None:
    """Give the nodes from `first` on to the host's latest distinct peers, leaving out the source."""
    node = first
    for back in range(min(host["written"][_ALL], _KEPT)):
        slot = (host["written"][_ALL] - 1 - back) % _KEPT
        age, peer = now - host["start"][_ALL, slot], host["peer"][_ALL, slot]
        wanted = 0 <= age <= WINDOW and peer != serials[0] and node < first + most
        for sibling in range(first, node):
            wanted &= serials[sibling] != peer
        if wanted:
            _copy(host, _ALL, slot, port, age, graph[node * NODE_BYTES :])
            serials[node] = peer
            node += 1


@kernel
def _measure(host: Any, now: float, node: Bytes) -> None:
    flows = received = size = services = 0
    oldest, seen = 0.0, np.uint64(0)
    for slot in range(min(host["written"][_ALL], _KEPT)):
        age = now - host["start"][_ALL, slot]
        if 0 <= age <= WINDOW:
            marks = host["flow"][_ALL, slot, MARKS]
            flows, received, oldest = flows + 1, received + (marks >= INCOMING), max(oldest, age)
            size += int(host["flow"][_ALL, slot, SRC_BYTES]) - int(host["flow"][_ALL, slot, SRC_PACKETS])
            # Services are told apart by six bits, so two may count as one.
            service = np.uint64(1) << np.uint64((host["port"][_ALL, slot] + 5 * (marks & (IS_TCP | IS_UDP))) % 61)
            services, seen = services + (seen & service == 0), seen | service
    # A full ring covers only the end of the window. Its pace is taken for the whole.
    pace = WINDOW / max(oldest, 0.01) if flows == _KEPT else 1.0
    node[OPENED], node[RECEIVED] = _logarithm(pace * (flows - received)), _logarithm(pace * received)
    node[PACKET_SIZE], node[SERVICES] = max(size, 0) // max(flows, 1), _logarithm(float(services))
