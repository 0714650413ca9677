"""Restoring a worker's process after each attempt, or finding that the worker needs recycling."""
