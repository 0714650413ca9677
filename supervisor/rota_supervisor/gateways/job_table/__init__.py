"""Runs the jobs that another program puts in its own PostgreSQL table.

The table is the truth about what should run, and the node's store about what has. The `row_poller` keeps a run
waiting for each of the next queued rows. When a worker is ready for one, `row_claims` claims its row, and
`row_outcomes` later writes the run's outcome there. `receipts` say which rows are this node's, whatever is killed.
"""
