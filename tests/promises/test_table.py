"""docs/security.md names tests for every promise, and they exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_promise_names_tests_that_exist():
    rows = dict(re.findall(r"^\| (P\d) \|(.*)$", (TESTS.parent / "docs/security.md").read_text(), re.MULTILINE))
    assert list(rows) == [f"P{number}" for number in range(1, 9)]
    for row in rows.values():
        named = [name.split("::") for name in re.findall("`(.+?)`", row)]
        assert named
        assert not [name for path, name in named if f"\ndef {name}(" not in (TESTS / path).read_text()]
