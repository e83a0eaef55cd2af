"""Packets to flows: frames out of a file, packets out of frames, flows out of packets."""
