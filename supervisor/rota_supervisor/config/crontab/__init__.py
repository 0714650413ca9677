"""Turning a crontab into the jobs of a `rota.toml`."""
