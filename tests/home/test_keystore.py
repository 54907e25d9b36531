import json
import sys

import eth_account
import pytest
from click.testing import CliRunner

from marketplace.cli import fedmarket
from marketplace.home import keystore
from trainer.base.errors import InputError

KEY = "00" * 31 + "01"
ADDRESS = "0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf"
STANDARD_COST = keystore.SCRYPT_COST


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMARKET_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FEDMARKET_PASSWORD", "correct horse")
    monkeypatch.setattr(keystore, "SCRYPT_COST", 16)
    return tmp_path / "home"


def account(*arguments, stdin=None):
    return CliRunner().invoke(fedmarket, ["account", *map(str, arguments)], input=stdin, catch_exceptions=False)


def encrypted_key(password="correct horse", **changes):
    return eth_account.Account.encrypt(KEY, password, kdf="pbkdf2", iterations=2) | changes


def test_a_new_account_is_a_private_standard_keystore(home, monkeypatch):
    monkeypatch.setattr(keystore, "SCRYPT_COST", STANDARD_COST)
    shown = json.loads(account("new", "alice", "--json").stdout)
    path = home / "accounts/alice.json"
    stored = json.loads(path.read_text())
    key = eth_account.Account.decrypt(stored, "correct horse")
    assert shown == {"name": "alice", "address": eth_account.Account.from_key(key).address, "keystore": str(path)}
    assert (stored["crypto"]["kdf"], stored["crypto"]["kdfparams"]["n"]) == ("scrypt", 2**18)
    assert key.hex() not in path.read_text()
    assert [item.stat().st_mode & 0o777 for item in (path, path.parent)] == [0o600, 0o700]


def test_accounts_are_listed_without_a_password_and_found_by_name_or_address(monkeypatch):
    assert "No accounts yet" in account("list").stdout
    keystore.create("alice", secret=KEY.encode())
    assert keystore.load(ADDRESS.lower()).name == "alice"
    monkeypatch.delenv("FEDMARKET_PASSWORD")
    assert json.loads(account("list", "--json").stdout) == [{"name": "alice", "address": ADDRESS, "devnet": False}]
    assert keystore.address_of("alice") == keystore.address_of(ADDRESS.lower()) == ADDRESS
    with pytest.raises(InputError, match="fails its checksum"):
        keystore.address_of(ADDRESS.replace("E", "e", 1))


@pytest.mark.parametrize("secret", [KEY, f"0x{KEY}\r\n", json.dumps(encrypted_key())], ids=["hex", "0x", "keystore"])
def test_a_key_or_keystore_is_imported_from_a_file_or_standard_input(tmp_path, monkeypatch, secret):
    (tmp_path / "secret").write_text(secret)
    for source in ([], ["--file", tmp_path / "secret"]):
        monkeypatch.setenv("FEDMARKET_HOME", str(tmp_path / f"home-{len(source)}"))
        assert KEY not in account("import", "alice", *source, stdin=secret).output
        assert keystore.load("alice").address == ADDRESS


def test_the_encryption_key_follows_from_the_signing_key_and_neither_shows(tmp_path):
    first, second = (keystore.create("alice", tmp_path / name, secret=KEY.encode()) for name in "ab")
    assert first.box_key == second.box_key != keystore.create("bob").box_key
    assert bytes(first.box_key).hex() != KEY
    assert repr(first) == "Account(name='alice', devnet=False)"


@pytest.mark.parametrize("arguments", [("import", "alice", KEY), ("import", KEY), ("import", "a", "--file", KEY)])
def test_a_key_on_the_command_line_is_refused_and_not_repeated(arguments):
    with pytest.raises(InputError) as refusal:
        account(*arguments)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        (KEY[1:], "neither 64 hex digits nor"),
        ("00" * 32, "not an Ethereum private key"),
        ("ff" * 32, "not an Ethereum private key"),
        ("", "neither"),
        ("[" * 10_000, "neither"),
        ("x" * 20_000, "at most 16,384 bytes"),
        (encrypted_key("another password"), "wrong password"),
        (encrypted_key(version=1), "neither"),
        (encrypted_key(address="11" * 20), "does not match its address"),
        (encrypted_key(crypto={"kdfparams": {"n": 2**30, "r": 8, "p": 1, "dklen": 32}}), "too long to unlock"),
        (encrypted_key(crypto={"kdfparams": {"c": float("inf"), "dklen": 32}}), "neither"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_secret_is_refused_and_nothing_is_stored(secret, cause):
    with pytest.raises(InputError, match=cause):
        keystore.create("alice", secret=(secret if isinstance(secret, str) else json.dumps(secret)).encode())
    assert keystore.list_accounts() == []


@pytest.mark.parametrize("name", ["", "../alice", ".hidden", "a b", "0xabc", "a" * 33, "alice\n"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InputError, match="account's name"):
        keystore.create(name)
    with pytest.raises(InputError, match="account's name"):
        keystore.load(name)


def test_no_key_is_overwritten_or_stored_twice():
    keystore.create("alice", secret=KEY.encode())
    with pytest.raises(InputError, match="already an account named alice"):
        keystore.create("alice")
    with pytest.raises(InputError, match="already stored as alice"):
        keystore.create("bob", secret=KEY.encode())
    assert keystore.names() == {ADDRESS: "alice"}


def test_passwords(tmp_path, monkeypatch):
    keystore.create("alice", secret=KEY.encode())
    monkeypatch.setenv("FEDMARKET_PASSWORD", "wrong")
    with pytest.raises(InputError, match="wrong password for account alice"):
        keystore.load("alice")

    monkeypatch.delenv("FEDMARKET_PASSWORD")
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: False)
    with pytest.raises(InputError, match="needs a password"):
        keystore.load("alice")

    monkeypatch.setenv("FEDMARKET_PASSWORD_FILE", str(tmp_path / "password"))
    with pytest.raises(InputError, match="no readable"):
        keystore.load("alice")
    (tmp_path / "password").write_bytes(b"correct horse\r\nsecond line")
    assert keystore.load("alice").address == ADDRESS
    (tmp_path / "password").write_text("\n")
    with pytest.raises(InputError, match="empty password"):
        keystore.create("bob")


def test_a_damaged_keystore_is_named(home):
    keystore.create("alice")
    (home / "accounts/alice.json").write_text("{")
    with pytest.raises(InputError, match=r"alice\.json is not a keystore"):
        keystore.load("alice")
