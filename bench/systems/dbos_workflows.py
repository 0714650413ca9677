"""DBOS's side of `bench.workflows`, with its default durability. It takes a database's URL or "", and two counts."""

import json
import sys
import time

from dbos import DBOS

url, step_count, workflow_count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
DBOS(config={"name": "bench", "system_database_url": url or "sqlite:///dbos.db", "log_level": "ERROR"})


@DBOS.step()
def nothing() -> None:
    pass


@DBOS.workflow()
def steps(how_many: int) -> None:
    for _ in range(how_many):
        nothing()


DBOS.launch()
steps(10)
began = time.monotonic()
steps(step_count)
middle = time.monotonic()
for _ in range(workflow_count):
    steps(3)
rates = {
    "steps_per_s": step_count / (middle - began),
    "workflows_per_s": workflow_count / (time.monotonic() - middle),
}
DBOS.destroy()
print(json.dumps(rates))
