// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";
import {Hashes} from "@openzeppelin/contracts/utils/cryptography/Hashes.sol";
import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Deposits} from "./Deposits.sol";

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

    event PoolOpened(uint256 indexed pool, address indexed opener, IERC20 token, address[] payees, uint256[] amounts);
    event Claimed(uint256 indexed pool, address indexed opener, uint256 index, address to);
    event Funded(bytes32 indexed id, Channel channel, uint128 deposited);
    event Executed(bytes32 indexed id, uint128 paid, address to);
    event NoticeGiven(bytes32 indexed id, uint40 endsAt);
    event Reclaimed(bytes32 indexed id, uint128 amount, address to);

    error InvalidPool();
    error PoolExists();
    error NothingToClaim();
    error InvalidRecipient(address to);
    error NotPayer(address payer);
    error NotPayee(address payee);
    error NoticeTooShort(uint256 least);
    error DepositNotRaised(uint128 deposited);
    error UnknownChannel();
    error ChannelEnding(uint40 endsAt);
    error NoticeNotOver(uint40 endsAt);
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

        bytes32[] memory leaves = new bytes32[](size);
        for (uint256 i = 0; i < size; ++i) {
            if (arrived < total) amounts[i] = Math.mulDiv(amounts[i], arrived, total);
            leaves[i] = _leaf(i, payees[i], amounts[i]);
        }
        bytes32 root = _foldToRoot(leaves);
        for (uint256 first = 0; first < size; first += 256) {
            bytes32 word = _word(msg.sender, pool, token, root, first);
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
        bytes32 root = MerkleProof.processProofCalldata(proof, _leaf(line.index, msg.sender, line.amount));
        bytes32 word = _word(line.opener, line.pool, line.token, root, line.index);
        uint256 bit = 1 << (line.index % 256);
        if (_unclaimed[word] & bit == 0) revert NothingToClaim();

        _unclaimed[word] ^= bit;
        emit Claimed(line.pool, line.opener, line.index, to);

        _pay(line.token, to, line.amount);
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

        // The tokens come first, or a hook could cash a voucher against a deposit that has not arrived.
        _deposit(channel.token, deposited - earlier);
        balance.deposited += deposited - earlier;
        emit Funded(id, channel, balance.deposited);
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
    function idOf(Channel calldata channel) public pure returns (bytes32) {
        return keccak256(abi.encode(channel));
    }

    /// @dev The one way out for tokens.
    function _pay(IERC20 token, address to, uint256 amount) private {
        if (to == address(0) || to == address(this)) revert InvalidRecipient(to);
        SafeERC20.safeTransfer(token, to, amount);
    }

    function _asPayer(Channel calldata channel) private view returns (bytes32 id, Balance storage balance) {
        if (msg.sender != channel.payer) revert NotPayer(channel.payer);
        id = idOf(channel);
        balance = balanceOf[id];
    }

    /// @dev A leaf hashes 96 bytes and an inner node 64, so neither can pass for the other.
    function _leaf(uint256 index, address payee, uint256 amount) private pure returns (bytes32) {
        return keccak256(abi.encode(index, payee, amount));
    }

    function _word(address opener, uint256 pool, IERC20 token, bytes32 root, uint256 index) private pure returns (bytes32) {
        return keccak256(abi.encode(opener, pool, token, root, index / 256));
    }

    /// @dev Hashes neighbours level by level, in place. An odd node moves up as it is.
    function _foldToRoot(bytes32[] memory nodes) private pure returns (bytes32) {
        for (uint256 width = nodes.length; width > 1; width = (width + 1) / 2) {
            for (uint256 i = 0; i < width; i += 2) {
                nodes[i / 2] = i + 1 < width ? Hashes.commutativeKeccak256(nodes[i], nodes[i + 1]) : nodes[i];
            }
        }
        return nodes[0];
    }
}
