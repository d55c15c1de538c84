"""The policy as the table of docs/verification.md."""

import pytest

from edgedeploy.verify.policy import Consequence, Level, Policy

REFUSE, WARN, EXCUSE = Consequence.REFUSE, Consequence.WARN, Consequence.EXCUSE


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
        ({"real_samples": False, "has_task": True}, 1e-4, 1e-4, 0.02),
    ],
)
def test_the_bound_of_each_level(facts, rewrites, in_float, tolerance):
    assert list(map(Policy(**facts).bound, Level)) == [rewrites, in_float, tolerance, tolerance]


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


@pytest.mark.parametrize(
    ("level", "known", "on_random_data"),
    [
        (Level.REWRITES, {"drifted": True, "by_rounding": True}, REFUSE),
        (Level.REWRITES_IN_FLOAT, {"drifted": True, "by_rounding": True}, REFUSE),
        (Level.PRECISION, {}, WARN),
        (Level.ARTIFACT, {}, REFUSE),
        (Level.ARTIFACT, {"by_rounding": True}, WARN),
        (Level.ARTIFACT, {"drifted": True}, EXCUSE),
        (Level.ARTIFACT, {"drifted": True, "miscompiled": True}, REFUSE),
    ],
)
def test_only_rounding_on_random_data_is_forgiven(level, known, on_random_data):
    assert Policy(real_samples=False).consequence(level, **known) is on_random_data
    assert Policy(real_samples=True).consequence(level, **known) is REFUSE


@pytest.mark.parametrize("level", [Level.PRECISION, Level.ARTIFACT])
def test_a_result_that_is_not_finite_has_no_excuse(level):
    assert Policy(real_samples=False).consequence(level, drifted=True, by_rounding=True, finite=False) is REFUSE


@pytest.mark.parametrize(("precision", "consequence"), [("fp16", WARN), ("int8", REFUSE)])
def test_a_faint_output_leaves_an_fp16_build_unproven(precision, consequence):
    assert Policy(precision).consequence(Level.PRECISION, faint=True) is consequence
    assert Policy(precision).consequence(Level.REWRITES, faint=True) is REFUSE
