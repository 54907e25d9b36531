import pytest

from marketplace.home import profile
from marketplace.home.profile import Profile
from trainer.base.errors import InputError

ADDRESS = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"  # an example from EIP-55


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMARKET_HOME", str(tmp_path))
    return tmp_path


def test_flags_beat_variables_and_variables_beat_the_file(monkeypatch):
    profile.save(Profile(account="file", chain_id=1, confirmations=1))
    monkeypatch.setenv("FEDMARKET_ACCOUNT", "variable")
    monkeypatch.setenv("FEDMARKET_CHAIN_ID", "2")
    monkeypatch.setenv("FEDMARKET_CONFIRMATIONS", "")
    found = profile.load(account="flag", chain_id=None)
    assert (found.account, found.chain_id, found.confirmations) == ("flag", 2, 1)
    assert profile.load(confirmations=0).confirmations == 0


def test_secrets_stay_in_a_private_file_and_out_of_reprs(home):
    stored = Profile(rpc="http://127.0.0.1/hunter2", ipfs="http://me:hunter2@127.0.0.1", market=ADDRESS)
    profile.save(stored)
    assert profile.load() == stored
    assert (home / "profile.toml").stat().st_mode & 0o777 == 0o600
    assert "hunter2" not in repr(stored)


def test_a_devnets_trust_does_not_follow_to_another_node(monkeypatch):
    profile.save(Profile(rpc="http://127.0.0.1:1", devnet=True, confirmations=0))
    monkeypatch.setenv("FEDMARKET_DEVNET", "true")
    monkeypatch.setenv("FEDMARKET_VERSION", "0.1.0")
    same, other = (profile.load(rpc=f"http://127.0.0.1:{port}") for port in (1, 2))
    assert (same.devnet, same.confirmations) == (True, 0)
    assert (other.devnet, other.confirmations) == (False, None)


def test_addresses_have_one_spelling():
    found = profile.load(market=ADDRESS.lower(), token="0x" + ADDRESS[2:].upper())
    assert found.market == found.token == ADDRESS


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("MARKET", ADDRESS.replace("aA", "aa"), "market: .* fails its checksum"),
        ("TOKEN", "0x" + "ab" * 32, "token: an address is 0x and 40 hex digits"),
        ("CHAIN_ID", "main", "chain_id: .* integer"),
        ("CONFIRMATIONS", "-1", "confirmations: "),
        ("MAX_FEE_GWEI", "nan", "max_fee_gwei: "),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value, cause):
    monkeypatch.setenv(f"FEDMARKET_{name}", value)
    with pytest.raises(InputError, match=cause) as refusal:
        profile.load()
    assert "abab" not in str(refusal.value)


@pytest.mark.parametrize(("text", "cause"), [("rpc = ", "not TOML"), ("rcp = 'x'", "rpc"), ("version = 2", "version")])
def test_a_bad_file_is_named(home, text, cause):
    (home / "profile.toml").write_text(text)
    with pytest.raises(InputError, match=rf"profile\.toml.*{cause}"):
        profile.load()


def test_a_missing_setting_names_its_flag_and_variable():
    with pytest.raises(InputError, match="--chain-id or set FEDMARKET_CHAIN_ID"):
        profile.load().require("chain_id")
