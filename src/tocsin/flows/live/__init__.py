"""Flows as they happen."""

from tocsin.flows.live.source import LiveSource, Polled

__all__ = ["LiveSource", "Polled"]
