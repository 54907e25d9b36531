# brownie_hooks.py installs the compiler, OpenZeppelin and the chains that this file names.
project_structure:
  tests: tests/contracts

compiler:
  evm_version: shanghai # the last fork that Ganache knows
  solc:
    version: 0.8.30
    viaIR: true
    optimizer:
      enabled: true
      runs: 10000
    remappings:
      - "@openzeppelin/contracts/=.tools/openzeppelin/"

networks:
  development:
    gas_price: 2 gwei # at brownie's default of 0, Ganache never mines a transaction
  ganache-cli:
    cmd_settings:
      evm_version: shanghai
