"""Searching, counting, retrying and cancelling the runs that match a filter, in steps between other work."""
