"""The threads of a pool with `threads`, and interrupting the jobs in them."""
