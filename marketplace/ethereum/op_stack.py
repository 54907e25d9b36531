"""What a chain of the OP stack, such as Base or OP Mainnet, charges on top of gas.

Each transaction pays for its bytes on the first layer, and on some chains an operator's fee. Both count as its L1 fee
here. Arbitrum needs nothing of the kind, as it charges for the first layer in gas.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from eth_utils import function_signature_to_4byte_selector

from marketplace.ethereum.abi import Call
from marketplace.ethereum.chain import Chain
from marketplace.protocol.errors import Refused

GAS_PRICE_ORACLE = "0x420000000000000000000000000000000000000F"
ENVELOPE_BYTES = 64  # of an unsigned transaction, around its data


def l1_fee(chain: Chain, data_bytes: int, gas: int) -> int:
    """An upper estimate, in wei, of the L1 fee of a transaction with this much data and gas. 0 on other chains."""
    fee = 0
    if _has_oracle(chain):
        with suppress(Refused):  # the first function came with the Fjord upgrade, and the second with Isthmus
            fee += chain.call(_oracle("getL1FeeUpperBound", data_bytes + ENVELOPE_BYTES))
            fee += chain.call(_oracle("getOperatorFee", gas))
    return int(fee)


def l1_fee_paid(receipt: Mapping[str, Any]) -> int:
    """The L1 fee, in wei, that a mined transaction paid. 0 on other chains."""
    data, gas, scalar, constant = (
        int(receipt.get(name) or "0x0", 16) for name in ("l1Fee", "gasUsed", "operatorFeeScalar", "operatorFeeConstant")
    )
    jovian = "daFootprintGasScalar" in receipt  # that upgrade added this field, and changed the scalar's unit
    return data + constant + (gas * scalar * 100 if jovian else gas * scalar // 10**6)


@lru_cache(maxsize=16)
def _has_oracle(chain: Chain) -> bool:
    return bool(chain.rpc("eth_getCode", GAS_PRICE_ORACLE, "latest") != "0x")


def _oracle(function: str, argument: int) -> Call:
    data = function_signature_to_4byte_selector(f"{function}(uint256)") + argument.to_bytes(32)
    return Call(GAS_PRICE_ORACLE, data, function, [{"type": "uint256"}])
