// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Market} from "./Market.sol";
import {PayChannel} from "./PayChannel.sol";

/// @title The payee of a Hi-GAS company's seat, which keeps the stations' part of its pay from it
/// @notice The company deploys it and names it when it joins. It can say how the stations share their part, and
/// nothing else. If it does not say in time, they share alike.
/// @dev Check the transaction that created it, not its code: another constructor could have approved a spender.
contract StationSplit {
    /// @notice What is fixed before training.
    struct Deal {
        Market market;
        uint256 task;
        IERC20 token;
        uint128 stake; // goes back to the company whole
        uint16 part; // of the rest, for the stations, in basis points
        address[] stations;
    }

    /// @notice How long the company has to allot, from when the pay is collected.
    uint256 public constant WAIT = 7 days;
    uint256 private constant MAX_STATIONS = 16;
    uint256 private constant BASIS_POINTS = 10_000;
    uint256 private constant POINT_BITS = 16;

    address private immutable COMPANY;
    Market private immutable MARKET;
    uint256 private immutable TASK;
    IERC20 private immutable TOKEN;
    uint256 private immutable STAKE;
    uint256 private immutable PART;
    uint256 private immutable STATIONS;
    bytes32 private immutable ROSTER;

    /// @notice What the seat was paid.
    uint192 public received;
    /// @notice When the pay was collected, or zero.
    uint40 public collectedAt;
    /// @notice A bit for each place that has withdrawn. The stations come first, then the company.
    uint24 public withdrawn;
    /// @notice Sixteen bits a station, the first lowest. Zero until the company allots.
    uint256 public points;

    /// @notice A company fixed its stations and their part.
    event Opened(Market indexed market, uint256 indexed task, address indexed company, uint16 part, address[] stations);
    /// @notice The seat's pay arrived.
    event Collected(uint256 received);
    /// @notice The company said how the stations share their part.
    event Allotted(uint256 points, bytes32 report);
    /// @notice A station or the company took its tokens.
    event Withdrawn(uint256 place, uint256 amount, address to);

    error InvalidDeal();
    error NotCompany(address company);
    error AllotmentClosed();
    error InvalidPoints();
    error WrongStations();
    error NothingToClaim();
    error InvalidRecipient(address to);

    constructor(Deal memory deal) {
        uint256 count = deal.stations.length;
        if (count == 0 || count > MAX_STATIONS || deal.part > BASIS_POINTS) revert InvalidDeal();
        for (uint256 i = 0; i < count; ++i) {
            if (deal.stations[i] == msg.sender || deal.stations[i] == address(0)) revert InvalidDeal();
        }
        (COMPANY, MARKET, TASK, TOKEN) = (msg.sender, deal.market, deal.task, deal.token);
        (STAKE, PART, STATIONS) = (deal.stake, deal.part, count);
        ROSTER = keccak256(abi.encodePacked(deal.stations));
        emit Opened(deal.market, deal.task, msg.sender, deal.part, deal.stations);
    }

    /// @notice Takes the seat's line from the closed task's pool. Anyone may, and the pool pays it once.
    /// @param amount The line's amount.
    /// @param proof Its Merkle proof.
    function collect(uint256 amount, bytes32[] calldata proof) external {
        uint256 seat = MARKET.seatOf(TASK, COMPANY).number - 1;
        MARKET.CHANNEL().claim(PayChannel.Line(address(MARKET), TASK, TOKEN, seat, amount), proof, address(this));

        uint256 held = TOKEN.balanceOf(address(this)); // a token may take a fee on the way
        (received, collectedAt) = (uint192(held), uint40(block.timestamp));
        emit Collected(held);
    }

    /// @notice Says, once, how the stations share their part.
    /// @param allotted The stations' points, packed as `points` is.
    /// @param report The figures that they follow from, on IPFS.
    function allot(uint256 allotted, bytes32 report) external {
        if (msg.sender != COMPANY) revert NotCompany(COMPANY);
        if (_fixed()) revert AllotmentClosed();
        if (allotted == 0 || allotted >> (POINT_BITS * STATIONS) != 0) revert InvalidPoints();

        points = allotted;
        emit Allotted(allotted, report);
    }

    /// @notice Pays the caller's place.
    /// @param stations The deal's stations.
    /// @param place The caller's index among them, or their count for the company.
    /// @param to Who gets the tokens.
    function withdraw(address[] calldata stations, uint256 place, address to) external {
        if (keccak256(abi.encodePacked(stations)) != ROSTER) revert WrongStations();
        if (to == address(0) || to == address(this)) revert InvalidRecipient(to);
        uint256 amount = owed(place);
        bool due = amount != 0 && msg.sender == (place < STATIONS ? stations[place] : COMPANY);
        if (!due) revert NothingToClaim();

        withdrawn |= uint24(1 << place);
        emit Withdrawn(place, amount, to);

        SafeERC20.safeTransfer(TOKEN, to, amount);
    }

    /// @notice What a place can withdraw now. The company waits as long as its stations do.
    /// @param place A station's index, or their count for the company.
    function owed(uint256 place) public view returns (uint256) {
        uint256 part = received > STAKE ? ((received - STAKE) * PART) / BASIS_POINTS : 0;
        if (place > STATIONS || withdrawn & (1 << place) != 0 || (part != 0 && !_fixed())) return 0;
        if (place == STATIONS) return received - part;
        // Each share is the step between two rounded running totals, so that no token is left over.
        uint256 total = _pointsBefore(STATIONS);
        return (part * _pointsBefore(place + 1)) / total - (part * _pointsBefore(place)) / total;
    }

    function _fixed() private view returns (bool) {
        return points != 0 || (collectedAt != 0 && block.timestamp > collectedAt + WAIT);
    }

    function _pointsBefore(uint256 place) private view returns (uint256 sum) {
        uint256 packed = points;
        if (packed == 0) return place;
        for (uint256 i = 0; i < place; ++i) sum += uint16(packed >> (POINT_BITS * i));
    }
}
