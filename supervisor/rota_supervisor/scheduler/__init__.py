"""The scheduler process: sockets and a clock around the core."""
