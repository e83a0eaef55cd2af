"""How a capture file starts. Apart from the readers, so that recognising a format does not load Numba."""

PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 10**6),
    b"\xa1\xb2\xc3\xd4": (">", 10**6),
    b"\x4d\x3c\xb2\xa1": ("<", 10**9),
    b"\xa1\xb2\x3c\x4d": (">", 10**9),
}
"""Each magic number's byte order, and its clock's ticks in a second."""
PCAPNG = b"\n\r\r\n"
PCAPNG_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}


def is_capture(head: bytes) -> bool:
    return head[:4] in PCAP or (head.startswith(PCAPNG) and head[8:12] in PCAPNG_ORDERS)
