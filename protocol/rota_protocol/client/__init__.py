"""Talking to a node: `sync.Client`, `aio.AsyncClient`, and the transports under them."""
