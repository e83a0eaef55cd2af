"""From flows to scores, and from scores to incidents."""

from tocsin.detection.calibration import Calibration, brier, ece, reliability
from tocsin.detection.detector import Detected, Detector, Exempt
from tocsin.detection.schema import DIRECTIONS, INCIDENT_SCHEMA, KINDS, SCORE_SCHEMA, SEVERITIES
from tocsin.detection.scoring import detect, prepare, score, scored_batches
from tocsin.detection.settings import DetectionSettings
from tocsin.detection.thresholds import Threshold

__all__ = [
    "DIRECTIONS",
    "INCIDENT_SCHEMA",
    "KINDS",
    "SCORE_SCHEMA",
    "SEVERITIES",
    "Calibration",
    "Detected",
    "DetectionSettings",
    "Detector",
    "Exempt",
    "Threshold",
    "brier",
    "detect",
    "ece",
    "prepare",
    "reliability",
    "score",
    "scored_batches",
]
