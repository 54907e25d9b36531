import pytest

from trainer.base.errors import InputError
from trainer.base.schema import Schema


class Settings(Schema):
    rounds: int


def test_a_misspelt_name_is_named_with_its_cure():
    with pytest.raises(InputError, match="file: ronds is not a setting; did you mean rounds"):
        Settings.parse({"ronds": 1}, "file")


def test_an_error_that_quotes_another_party_is_one_printable_line():
    with pytest.raises(InputError) as raised:
        Settings.parse({"a\n\x1b[2J" * 500: 1}, "manifest")
    assert str(raised.value).isprintable() and len(str(raised.value)) < 500
