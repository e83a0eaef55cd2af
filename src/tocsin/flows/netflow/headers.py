"""How a message starts. Apart from the decoder, so that recognising a format does not load Numba."""

import struct

V5, V9, IPFIX = 5, 9, 10
HEADERS = {V5: struct.Struct(">HHIII4xHH"), V9: struct.Struct(">HHII4xI"), IPFIX: struct.Struct(">HHI4xI")}
SET_HEADER = struct.Struct(">HH")
TEMPLATE_SETS = {V9: (0, 1), IPFIX: (2, 3)}
"""The ids of the sets that hold templates, and options templates."""
FIRST_DATA_SET = 256
V5_RECORD_BYTES = 48
MOST_MESSAGE_BYTES = 1 << 16


def is_export(data: bytes, at: int = 0) -> bool:
    """Whether a message starts here, as far as its header and the id of its first set show."""
    version = int.from_bytes(data[at : at + 2])
    if version not in HEADERS or at + HEADERS[version].size > len(data):
        return False
    after, count = at + HEADERS[version].size, int.from_bytes(data[at + 2 : at + 4])
    if version == V5:
        return count * V5_RECORD_BYTES < MOST_MESSAGE_BYTES
    if (version == IPFIX and count == after - at) or (version == V9 and (count == 0 or after == len(data))):
        return True
    first = int.from_bytes(data[after : after + 2])
    return (first in TEMPLATE_SETS[version] or first >= FIRST_DATA_SET) and (version == V9 or count > after - at)
