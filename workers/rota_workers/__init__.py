"""The app and its jobs, and the worker process that runs them."""
