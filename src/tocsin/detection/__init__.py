"""From flows to scores, and from scores to incidents."""

from tocsin.detection.incidents import detect
from tocsin.detection.scoring import score, scored_batches

__all__ = ["detect", "score", "scored_batches"]
