from pathlib import Path

from tools.operator_table import page

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_operator_page_is_what_the_capabilities_and_rules_give():
    current = PAGE.read_text(encoding="utf-8")
    stale = "run: python -m tools.operator_table docs/operators.md"
    assert page(current).splitlines() == current.splitlines(), stale
