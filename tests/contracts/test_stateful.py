from tests.contracts.support.walk import walk
from tests.contracts.test_no_owner import ACTIONS


def test_a_random_walk_agrees_with_the_model_and_strands_nothing(node):
    outcomes = walk(node, steps=1500, seed=0)
    assert {action for action, outcome in outcomes if outcome == "done"} >= ACTIONS["Market"] | ACTIONS[
        "PayChannel"
    ] - {"openPool"}
