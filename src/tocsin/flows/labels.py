"""From a source's label columns to `label`, `family` and `attack_name`."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import polars as pl

from tocsin.flows.cells import tidy

FAMILIES = (
    "scan",
    "flood",
    "password_guessing",
    "command_and_control",
    "exfiltration",
    "web_attack",
    "exploit",
    "malware",
    "spoofing",
    "lateral_movement",
    "other",
)

UNFLAGGED_WEIGHT = 0.25
"""The weight of a flow that is taken for benign only because nobody flagged it."""

# The first pattern found in a name's words decides. `name$` must be the whole name.
_FAMILY_PATTERNS = {
    "web_attack": r"web (application )?attack|xss|sql|injection|brute force web|phf$|analysis$",
    "scan": r"\w*scan|recon|probe|\w*sweep|satan$|saint$|nmap|fingerprint|information leak",
    "password_guessing": r"brute|patator|passw|guess|snmpguess$|dictionary|default username|login",
    "flood": r"(d|dr)?dos\b|\w*flood|denial of service|slowloris|slowhttp|hulk|goldeneye|[lh]oic|neptune$|smurf$"
    r"|back$|teardrop$|pod$|land$|apache2$|processtable$|mailbomb$|udpstorm$|webddos$"
    r"|(syn|udp|udp ?lag|tftp|ldap|mssql|netbios|portmap|ntp|snmp|ssdp)$",
    "command_and_control": r"c&c|c2\b|cc\b|cnc\b|command and control|bot\b|botnet|beacon|heartbeat|backdoor|torii",
    "exfiltration": r"exfil|theft|keylog|\w*tunnel|spy$|warez",
    "lateral_movement": r"lateral|infilt|multihop$",
    "spoofing": r"\w*spoof|mitm|man in the middle|poison",
    "malware": r"malware|ransom|worm|trojan|virus|mirai|okiru|rootkit|file ?download|mining",
    "exploit": r"exploit|shellcode|overflow|heartbleed|fuzz|privilege|u2r$|r2l$|loadmodule$|perl$|ps$|xterm$|imap$"
    r"|named$|sendmail$|xlock$|xsnoop$|ftp write$|snmpgetattack$",
}
_FAMILY_RULES = [
    (family, re.compile("|".join(rf"^{part}" if part.endswith("$") else rf"\b{part}" for part in parts)))
    for family, pattern in _FAMILY_PATTERNS.items()
    for parts in [re.split(r"\|(?![^(]*\))", pattern)]
]

_BENIGN = re.compile(
    r"(benign|normal|legitimate)(traffic| .*)?|flow (from |to )?normal.*|ok|clean|good|safe|legit|harmless"
    r"|(no|non|not) ?(an? )?(attack|malicious|threat|anomaly|intrusion)"
)
_NEGATIVE = frozenset({"0", "false", "f", "no", "n", "negative"})
_NAMELESS = frozenset(
    {"attack", "malicious", "anomaly", "anomalous", "abnormal", "intrusion", "threat", "bad"}
    | {"1", "true", "t", "yes", "y", "positive"}
)
_UNLABELLED = re.compile(
    r"|unknown|unlabell?ed|needmanuallabel|(flow (from |to )?)?background.*|.* attempted"
    r"|be|ben|beni|benig|nor|norm|norma",  # the last label of a file that was cut short
)

Verdict = tuple[str | None, str | None, str | None]
_VERDICT = {"label": pl.String, "family": pl.String, "attack_name": pl.String}


def family_of(name: str) -> str:
    words = _words(name)
    if (own := words.replace(" ", "_")) in FAMILIES:
        return own
    return next((family for family, rule in _FAMILY_RULES if rule.search(words)), "other")


def judge(cells: Sequence[str | None], family: str | None, benign: Collection[str]) -> Verdict:
    """One record's label, family and attack name. The first cell is its verdict; the others may name the attack."""
    verdict, *details = (cell or "" for cell in cells)
    # IoT-23 puts part of the name in the verdict's cell: "Malicious   C&C".
    verdict, _, rest = verdict.partition("   ")
    words = _words(verdict)
    named = verdict in benign or (words and words in map(_words, benign))
    if (named if benign else words in _NEGATIVE) or _BENIGN.fullmatch(words):
        return "benign", None, None
    if _UNLABELLED.fullmatch(words):
        return None, None, None
    own = None if family in FAMILIES else family
    name = next((text for text in (*details, own, verdict) if text and _is_name(text)), "")
    name = f"{rest} {name}".strip().removesuffix(".")
    return "attack", family if family in FAMILIES else family_of(name) if name else None, name or None


def read_labels(cells: Sequence[pl.Series], family: pl.Series | None, benign: Collection[str]) -> pl.DataFrame:
    """`judge` for whole columns of text, called once for each distinct row."""
    # As the cells have been: `true` is now T, and `None` or `-` is absent.
    benign = tidy(pl.Series(list(benign), dtype=pl.String)).fill_null("").to_list()
    columns = [*cells, *([] if family is None else [family])]
    rows = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    distinct = rows.unique()
    verdicts = [judge(row[: len(cells)], None if family is None else row[-1], benign) for row in distinct.iter_rows()]
    distinct = distinct.hstack(pl.DataFrame(verdicts, _VERDICT, orient="row"))
    return rows.join(distinct, on=rows.columns, how="left", nulls_equal=True, maintain_order="left").select(*_VERDICT)


def guessed_attacks(written: pl.Series, labels: pl.DataFrame) -> dict[str, int]:
    """Count the labels, as written, that became attacks though nothing in them says so."""
    unplaced = written.filter((labels["label"] == "attack") & (labels["family"].fill_null("other") == "other"))
    counts = unplaced.alias("label").value_counts().iter_rows()
    return {label: count for label, count in counts if _NAMELESS.union(FAMILIES).isdisjoint(_words(label).split())}


def _words(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().lower()
    text = re.sub(r"^b'(.*)'$", r"\1", text)  # Python's bytes, in which scikit-learn gives KDD99's labels
    if number := re.fullmatch(r"(-?\d+)([.,]0*)?", text):
        return number[1]
    return " ".join(re.findall(r"(?:[^\W_]|&)+", text))


def _is_name(text: str) -> bool:
    words = _words(text)
    return not (
        words in _NAMELESS or words.lstrip("-").isdecimal() or _BENIGN.fullmatch(words) or _UNLABELLED.fullmatch(words)
    )
