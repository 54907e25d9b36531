// SPDX-License-Identifier: MIT
pragma solidity 0.8.30;

/// @title A token for tests that, like USDT, returns nothing and changes an allowance only from or to zero
/// @notice A balance or an allowance that is too small fails by underflow.
contract SilentToken {
    /// @notice Each account's tokens.
    mapping(address account => uint256) public balanceOf;
    /// @notice What each spender may still take.
    mapping(address owner => mapping(address spender => uint256)) public allowance;

    /// @notice The old allowance has to be cleared first.
    error AllowanceNotZero();

    /// @notice Anyone may mint any amount.
    function mint(address to, uint256 amount) external {
        balanceOf[to] += amount;
    }

    /// @notice Sets an allowance.
    function approve(address spender, uint256 amount) external {
        if (amount != 0 && allowance[msg.sender][spender] != 0) revert AllowanceNotZero();
        allowance[msg.sender][spender] = amount;
    }

    /// @notice Moves the caller's tokens.
    function transfer(address to, uint256 amount) external {
        balanceOf[msg.sender] -= amount;
        balanceOf[to] += amount;
    }

    /// @notice Moves tokens by an allowance.
    function transferFrom(address from, address to, uint256 amount) external {
        allowance[from][msg.sender] -= amount;
        balanceOf[from] -= amount;
        balanceOf[to] += amount;
    }
}
