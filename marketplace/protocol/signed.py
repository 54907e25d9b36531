"""Every message that an account signs, apart from transactions. Both sides must build the very same bytes."""

from collections.abc import Sequence

import eth_abi
import eth_account
from eth_account.messages import SignableMessage, encode_defunct, encode_typed_data
from eth_keys.exceptions import BadSignature
from eth_utils import ValidationError, keccak

VOUCHER_TYPES = {"Voucher": [{"name": "channel", "type": "bytes32"}, {"name": "total", "type": "uint128"}]}


def channel_id(payer: str, payee: str, token: str, notice: int, salt: int) -> bytes:
    """The id under which PayChannel keeps the direct channel with these terms."""
    return keccak(
        eth_abi.encode(["address", "address", "address", "uint32", "uint64"], [payer, payee, token, notice, salt])
    )


def voucher_message(chain_id: int, pay_channel: str, channel: bytes, total: int) -> SignableMessage:
    """The EIP-712 message by which a payer owes `total` in all on a channel of the contract at `pay_channel`."""
    domain = {"name": "fedmarket PayChannel", "version": "1", "chainId": chain_id, "verifyingContract": pay_channel}
    return encode_typed_data(domain, VOUCHER_TYPES, {"channel": channel, "total": total})


def handshake_purpose(protocol: str, chain_id: int, market: str, task: int) -> str:
    """The `purpose` of a handshake, which ties its connection to one protocol and one task."""
    return f"{protocol}/{chain_id}/{market}/{task}"


def handshake_message(purpose: str, caller: str, answerer: str, keys: Sequence[bytes]) -> SignableMessage:
    """The EIP-191 message that vouches for a connection's X25519 keys: the caller's, then in a reply the answerer's."""
    return encode_defunct(text=" ".join(["fedmarket wire 1", purpose, caller, answerer, *(key.hex() for key in keys)]))


def signer_of(message: SignableMessage, signature: bytes) -> str | None:
    """The address that signed `message`, or None if the signature is malformed."""
    try:
        return eth_account.Account.recover_message(message, signature=signature)
    except (BadSignature, ValidationError, ValueError):
        return None
