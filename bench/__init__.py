"""Rota beside other Python job queues, with durability on. `python -m bench --help` lists the workloads.

A trial is one workload on one system, in a process of its own, on a new store. The workload's code is the same
for every system; `systems/` holds only how each is started, submitted to and asked whether it is done. `harness/` runs
the trials and `reporting/` writes up their figures. `chaos`, `dashboard`, `job_table` and `overload` are programs
of their own.

- Each system has two worker processes, and is warmed up until both have run jobs.
- Every acknowledged submit is fsynced: Redis has `appendfsync always`, PostgreSQL its defaults. The servers are
  private, on loopback, and share the cores with the workers and the one submitting process.
- Every job stamps the same shared table (`harness/run_table.py`), by one monotonic clock. A trial fails
  unless each job ran exactly once.
- Systems take turns within each repeat, so that drift falls on all alike. Figures are medians of the repeats, and
  a ratio is one median over another.
"""
