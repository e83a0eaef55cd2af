"""Flows as they happen."""

from tocsin.flows.live.follow import Follower
from tocsin.flows.live.source import LiveSource, Polled
from tocsin.flows.live.stdin import Pipe

__all__ = ["Follower", "LiveSource", "Pipe", "Polled"]
