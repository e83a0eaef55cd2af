"""Flow records fit to share or to store: RFC 6235's techniques, under a policy."""

from tocsin.anonymization.anonymizer import Anonymizer, been_through
from tocsin.anonymization.export import Anonymized, anonymize
from tocsin.anonymization.key import KEY_FILE, Key
from tocsin.anonymization.measuring import freeze
from tocsin.anonymization.policy import FrozenPolicy, Policy, PolicySource, SitePolicy, fixed_presets, load_policy
from tocsin.anonymization.presets import PRESETS
from tocsin.anonymization.recording import Recorded, with_policy
from tocsin.anonymization.search import search_policy

__all__ = [
    "KEY_FILE",
    "PRESETS",
    "Anonymized",
    "Anonymizer",
    "FrozenPolicy",
    "Key",
    "Policy",
    "PolicySource",
    "Recorded",
    "SitePolicy",
    "anonymize",
    "been_through",
    "fixed_presets",
    "freeze",
    "load_policy",
    "search_policy",
    "with_policy",
]
