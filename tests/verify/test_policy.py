"""The policy as the table of docs/verification.md."""

import pytest

from edgedeploy.verify.policy import Level, Policy


@pytest.mark.parametrize(
    ("facts", "rewrites", "in_float", "tolerance"),
    [
        ({}, 1e-4, 1e-4, 0.02),
        ({"precision": "fp32"}, 1e-4, 1e-4, 0.02),
        ({"precision": "int8"}, 1e-4, 1e-4, 0.1),
        ({"recipe_tolerance": 0.3}, 1e-4, 1e-4, 0.3),
        ({"rule_bound": 1e-3}, 1e-3, 1e-3, 0.02),
        ({"rule_bound": 1e-6}, 1e-4, 1e-4, 0.02),
        ({"source_rounds": True}, 0.02, 1e-4, 0.02),
        ({"source_rounds": True, "quantised_source": True}, 0.1, 1e-4, 0.1),
        ({"source_rounds": True, "quantised_source": True, "recipe_tolerance": 0.05}, 0.05, 1e-4, 0.05),
        ({"source_rounds": True, "rounds_to_integers": True}, 0.02, 0.01, 0.02),
        ({"integers_round": True}, 0.02, 1e-4, 0.02),
        ({"has_task": True}, 1e-4, 1e-4, 0.02),
    ],
)
def test_the_bound_of_each_level(facts, rewrites, in_float, tolerance):
    assert list(map(Policy(**facts).bound, Level)) == [rewrites, in_float, tolerance]


@pytest.mark.parametrize(
    ("facts", "exact_integers", "task_decides"),
    [
        ({}, True, False),
        ({"precision": "int8"}, True, False),
        ({"recipe_tolerance": 0.02}, False, False),
        ({"has_task": True}, False, False),
        ({"has_task": True, "precision": "int8"}, False, True),
    ],
)
def test_what_a_tolerance_or_a_task_changes(facts, exact_integers, task_decides):
    policy = Policy(**facts)
    assert (policy.exact_integers, policy.task_decides) == (exact_integers, task_decides)
