from pathlib import Path

from edgedeploy.lowering.table import page

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_operator_page_is_what_the_capabilities_and_rules_give():
    current = PAGE.read_text(encoding="utf-8")
    stale = "run: python -m edgedeploy.lowering.table docs/operators.md"
    assert page(current).splitlines() == current.splitlines(), stale
