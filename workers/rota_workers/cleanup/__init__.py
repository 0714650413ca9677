"""Putting a worker back as it was after each attempt, or finding that it must be replaced."""
