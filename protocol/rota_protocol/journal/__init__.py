"""A worker's journal: a small shared file that says which runs it has started and how they ended.

It is what makes batches safe. Starting a run and revoking it race under one lock, so the scheduler can take
back the unstarted rest of a batch, and read the finished part, while a job holds the worker's GIL. It outlives
the worker and the scheduler, so after a kill only the run that was executing is in doubt. It is never synced,
and is therefore trusted only within the boot that wrote it.

`layout` has the file's format, `writer` the worker's side, and `reader` that of the scheduler and supervisor.
"""
