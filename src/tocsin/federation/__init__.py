"""Sums over sites. Masking, headroom and byte counting live behind `Federation.sum`."""

from tocsin.federation.hub import Cost, Federation
from tocsin.federation.steps import Arguments, Integers, Reach, Site, Step

__all__ = ["Arguments", "Cost", "Federation", "Integers", "Reach", "Site", "Step"]
