"""The worker process: its start, its loop and its output."""
