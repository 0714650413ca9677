"""The JSON API, the metrics and the dashboard: an ASGI app that is an ordinary client of its node."""
