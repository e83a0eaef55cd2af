from pathlib import Path

from tocsin.features import CONTEXT, STANDARD
from tocsin.features.behaviour import RULES
from tocsin.features.definitions import DEFINITIONS, with_reference

PAGE = Path(__file__).parents[2] / "docs" / "features.md"


def test_every_feature_has_words():
    assert {*STANDARD, *CONTEXT, *(sign.feature for rule in RULES for sign in rule.signs)} <= DEFINITIONS.keys()


def test_the_reference_page_is_current():
    page = PAGE.read_text()
    assert all(f"| `{name}` |" in page for name in (*STANDARD, *CONTEXT))
    assert page == with_reference(page), "run: python -m tocsin.features.definitions docs/features.md"
