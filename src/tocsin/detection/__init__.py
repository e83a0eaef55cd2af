"""From flows to scores, and from scores to incidents."""

from tocsin.detection.detector import Detected, Detector, Exempt, Threshold
from tocsin.detection.incidents import detect
from tocsin.detection.schema import DIRECTIONS, INCIDENT_SCHEMA, KINDS, SCORE_SCHEMA, SEVERITIES
from tocsin.detection.scoring import score, scored_batches
from tocsin.detection.settings import DetectionSettings

__all__ = [
    "DIRECTIONS",
    "INCIDENT_SCHEMA",
    "KINDS",
    "SCORE_SCHEMA",
    "SEVERITIES",
    "Detected",
    "DetectionSettings",
    "Detector",
    "Exempt",
    "Threshold",
    "detect",
    "score",
    "scored_batches",
]
