// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";

/// @title A worthless token for devnets and tests
/// @notice It is a plain ERC-20 with 18 decimals.
contract TestToken is ERC20("fedmarket test token", "FMT") {
    /// @notice Anyone may mint any amount.
    function mint(address to, uint256 amount) external {
        _mint(to, amount);
    }
}
