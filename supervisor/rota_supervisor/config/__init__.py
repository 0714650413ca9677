"""From `rota.toml` and the app's functions to a node's settings and its jobs' specs."""
