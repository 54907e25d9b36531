"""One module a command. Each holds a click command or group of its own name."""
