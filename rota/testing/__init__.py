"""Testing your jobs in your own process, on a fake clock, under the real rules."""

from rota.testing.node import Node

__all__ = ["Node"]
