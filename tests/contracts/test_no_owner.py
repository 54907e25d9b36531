"""No key, pause or upgrade can move funds: there is no code for one."""

import pytest

ACTIONS = {
    "Market": {"register", "publish", "topUp", "join", "accept", "post", "propose", "endorse", "cancel", "settle"},
    "PayChannel": {"openPool", "claim", "fund", "execute", "giveNotice", "reclaim"},
}


@pytest.mark.parametrize("name", ACTIONS)
def test_only_the_known_actions_change_anything_and_none_takes_ether(request, name):
    entries = [entry for entry in request.getfixturevalue(name).abi if entry["type"] != "constructor"]
    writes = {entry.get("name"): entry["stateMutability"] for entry in entries if "stateMutability" in entry}
    writes = {function: kind for function, kind in writes.items() if kind not in ("view", "pure")}
    assert writes == dict.fromkeys(ACTIONS[name], "nonpayable")


@pytest.mark.parametrize("name", ACTIONS)
def test_the_code_can_be_neither_replaced_nor_removed(request, name):
    program = {step["op"] for step in request.getfixturevalue(name)._build["pcMap"].values()}
    assert "SSTORE" in program
    assert not program & {"DELEGATECALL", "CALLCODE", "SELFDESTRUCT", "CREATE", "CREATE2"}
