"""Zero-trust context: what a site's policy and its log of logins say of each flow.

>>> trust = ZeroTrust.load(ZeroTrustSettings(policy="policy.toml", auth_log="auth.jsonl"))
>>> batches = with_zero_trust(stream("conn.log"), trust)
"""

from tocsin.features.zero_trust.auth import AuthLog
from tocsin.features.zero_trust.columns import SHOWN, ZERO_TRUST, describe, shown
from tocsin.features.zero_trust.memory import Memory
from tocsin.features.zero_trust.policy import Policy
from tocsin.features.zero_trust.trust import ZeroTrust, ZeroTrustSettings, with_zero_trust

__all__ = [
    "SHOWN",
    "ZERO_TRUST",
    "AuthLog",
    "Memory",
    "Policy",
    "ZeroTrust",
    "ZeroTrustSettings",
    "describe",
    "shown",
    "with_zero_trust",
]
