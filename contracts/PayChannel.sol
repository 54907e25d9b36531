// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";
import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Deposits} from "./Deposits.sol";
import {Digests} from "./Digests.sol";

/// @title Pays out totals: from the pool of a closed task, or by voucher on a direct channel
/// @notice Payees pull their money, to any address. This contract trusts no caller, the market included.
contract PayChannel is Deposits, EIP712("fedmarket PayChannel", "1") {
    /// @notice A line of a pool, as its `PoolOpened` event gave it.
    struct Line {
        address opener;
        uint256 pool;
        IERC20 token;
        uint256 index;
        uint256 amount;
    }

    /// @notice A direct channel. Its id is the hash of this struct.
    struct Channel {
        address payer;
        address payee;
        IERC20 token;
        uint32 notice; // seconds between the payer's notice and its taking the rest back
        uint64 salt;
    }

    /// @notice A direct channel's totals.
    struct Balance {
        uint128 deposited;
        uint128 paid;
        uint40 endsAt; // zero until the payer gives notice
    }

    /// @notice The shortest time that a payee has to cash its voucher after notice is given.
    uint256 public constant LEAST_NOTICE = 1 hours;
    bytes32 private constant VOUCHER = keccak256("Voucher(bytes32 channel,uint128 total)");

    /// @notice A direct channel's totals.
    mapping(bytes32 channel => Balance) public balanceOf;

    /// @dev A bit for each line not yet claimed, 256 to a word, under a hash of all that a claim must get right.
    mapping(bytes32 word => uint256) private _unclaimed;

    /// @notice A pool was paid in. This is the only record of its lines.
    event PoolOpened(uint256 indexed pool, address indexed opener, IERC20 token, address[] payees, uint256[] amounts);
    /// @notice A line of a pool was paid.
    event Claimed(uint256 indexed pool, address indexed opener, uint256 index, address to);
    /// @notice A direct channel's deposit rose to a new total.
    event Funded(bytes32 indexed id, Channel channel, uint128 deposited);
    /// @notice What a direct channel has paid rose to a new total.
    event Executed(bytes32 indexed id, uint128 paid, address to);
    /// @notice The payer may take the rest back after `endsAt`.
    event NoticeGiven(bytes32 indexed id, uint40 endsAt);
    /// @notice The payer took the rest back.
    event Reclaimed(bytes32 indexed id, uint128 amount, address to);

    /// @notice The lists differ in length, or there is nothing to pay.
    error InvalidPool();
    /// @notice The caller has the very same pool open.
    error PoolExists();
    /// @notice There is no such debt, or it has been paid.
    error NothingToClaim();
    /// @notice Tokens sent there would be lost.
    error InvalidRecipient(address to);
    /// @notice Only the channel's payer may do this.
    error NotPayer(address payer);
    /// @notice Only the channel's payee may do this.
    error NotPayee(address payee);
    /// @notice The payee would have too little time to cash its voucher.
    error NoticeTooShort(uint256 least);
    /// @notice The deposit is that large already.
    error DepositNotRaised(uint128 deposited);
    /// @notice The channel holds no deposit.
    error UnknownChannel();
    /// @notice The payer has given notice.
    error ChannelEnding(uint40 endsAt);
    /// @notice The payee still has time; `endsAt` is zero if no notice was given.
    error NoticeNotOver(uint40 endsAt);
    /// @notice The payer did not sign this total for this channel, contract and chain.
    error InvalidVoucher();

    /// @notice Takes the sum of `amounts` from the caller, for `payees` to claim.
    /// @dev If less arrives, every line shrinks alike. A refusal would lock a task whose token began to charge a fee.
    /// @param pool The caller's own number for it; the market gives the task's.
    /// @param token What is paid.
    /// @param payees Who may claim each line.
    /// @param amounts How much each line pays.
    function openPool(uint256 pool, IERC20 token, address[] calldata payees, uint256[] memory amounts) external {
        uint256 size = amounts.length;
        uint256 total = 0;
        for (uint256 i = 0; i < size; ++i) total += amounts[i];
        if (total == 0 || size != payees.length) revert InvalidPool();
        uint256 arrived = _pull(token, total);
        if (arrived < total) {
            for (uint256 i = 0; i < size; ++i) amounts[i] = Math.mulDiv(amounts[i], arrived, total);
        }

        bytes32 root = Digests.ofLines(payees, amounts);
        for (uint256 first = 0; first < size; first += 256) {
            bytes32 word = Digests.ofWord(msg.sender, pool, token, root, first);
            if (_unclaimed[word] != 0) revert PoolExists();
            _unclaimed[word] = type(uint256).max >> (256 - Math.min(size - first, 256));
        }
        emit PoolOpened(pool, msg.sender, token, payees, amounts);
    }

    /// @notice Pays the caller's line of a pool.
    /// @param line The line.
    /// @param proof Its Merkle proof.
    /// @param to Who gets the tokens.
    function claim(Line calldata line, bytes32[] calldata proof, address to) external {
        (address opener, IERC20 token) = (line.opener, line.token);
        bytes32 root = MerkleProof.processProofCalldata(proof, Digests.ofLine(line.index, msg.sender, line.amount));
        bytes32 word = Digests.ofWord(opener, line.pool, token, root, line.index);
        uint256 bit = 1 << (line.index % 256);
        uint256 unclaimed = _unclaimed[word];
        if (unclaimed & bit == 0) revert NothingToClaim();

        _unclaimed[word] = unclaimed ^ bit;
        emit Claimed(line.pool, opener, line.index, to);

        _pay(token, to, line.amount);
    }

    /// @notice Opens a direct channel, or adds to it.
    /// @param channel The channel, with the caller as its payer.
    /// @param deposited The new total, so that a repeat moves no money.
    function fund(Channel calldata channel, uint128 deposited) external {
        (bytes32 id, Balance storage balance) = _asPayer(channel);
        if (channel.notice < LEAST_NOTICE) revert NoticeTooShort(LEAST_NOTICE);
        if (balance.endsAt != 0) revert ChannelEnding(balance.endsAt);
        uint128 earlier = balance.deposited;
        if (deposited <= earlier) revert DepositNotRaised(earlier);

        balance.deposited = deposited;
        emit Funded(id, channel, deposited);

        _deposit(channel.token, deposited - earlier);
    }

    /// @notice Cashes a voucher, as far as the deposit goes. The newest voucher pays for all those before it.
    /// @param channel The channel, with the caller as its payee.
    /// @param total All that the payer has promised on this channel.
    /// @param signature The payer's EIP-712 signature of `Voucher(channel, total)`.
    /// @param to Who gets the tokens.
    function execute(Channel calldata channel, uint128 total, bytes calldata signature, address to) external {
        if (msg.sender != channel.payee) revert NotPayee(channel.payee);
        bytes32 id = idOf(channel);
        if (ECDSA.recover(_hashTypedDataV4(keccak256(abi.encode(VOUCHER, id, total))), signature) != channel.payer) {
            revert InvalidVoucher();
        }
        Balance storage balance = balanceOf[id];
        (uint128 earlier, uint128 paid) = (balance.paid, uint128(Math.min(total, balance.deposited)));
        if (paid <= earlier) revert NothingToClaim();

        balance.paid = paid;
        emit Executed(id, paid, to);

        _pay(channel.token, to, paid - earlier);
    }

    /// @notice Starts the notice period. The channel can never be funded again, so its vouchers cannot be replayed.
    /// @param channel The channel, with the caller as its payer.
    function giveNotice(Channel calldata channel) external {
        (bytes32 id, Balance storage balance) = _asPayer(channel);
        if (balance.deposited == 0) revert UnknownChannel();
        if (balance.endsAt != 0) revert ChannelEnding(balance.endsAt);

        balance.endsAt = uint40(block.timestamp) + channel.notice;
        emit NoticeGiven(id, balance.endsAt);
    }

    /// @notice Takes back what the payee has not cashed, strictly after the notice period.
    /// @param channel The channel, with the caller as its payer.
    /// @param to Who gets the tokens.
    function reclaim(Channel calldata channel, address to) external {
        (bytes32 id, Balance storage balance) = _asPayer(channel);
        if (balance.endsAt == 0 || block.timestamp <= balance.endsAt) revert NoticeNotOver(balance.endsAt);
        uint128 rest = balance.deposited - balance.paid;
        if (rest == 0) revert NothingToClaim();

        balance.deposited = balance.paid;
        emit Reclaimed(id, rest, to);

        _pay(channel.token, to, rest);
    }

    /// @notice The id that a channel's vouchers name.
    /// @param channel The channel.
    /// @return Its id.
    function idOf(Channel calldata channel) public pure returns (bytes32) {
        return keccak256(abi.encode(channel));
    }

    /// @dev The one way out for tokens.
    function _pay(IERC20 token, address to, uint256 amount) private {
        _checkNoDepositUnderWay();
        if (to == address(0) || to == address(this)) revert InvalidRecipient(to);
        SafeERC20.safeTransfer(token, to, amount);
    }

    function _asPayer(Channel calldata channel) private view returns (bytes32 id, Balance storage balance) {
        if (msg.sender != channel.payer) revert NotPayer(channel.payer);
        id = idOf(channel);
        balance = balanceOf[id];
    }
}
