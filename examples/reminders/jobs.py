"""Nags the owner of each overdue task once a day, until it is done.

In this folder:

    python tasks.py add ann "File the report"       # due now; --in-minutes 5 makes it due later
    rota serve                                      # then, in another terminal:
    cat outbox.txt
    python tasks.py done 1
"""

from dataclasses import dataclass

import tasks

import rota

app = rota.App()


@dataclass
class Task:
    id: int
    owner: str
    title: str

    def remind(self) -> None:
        """A real application would send mail here."""
        with (tasks.FOLDER / "outbox.txt").open("a") as outbox:
            outbox.write(f"To {self.owner}: task {self.id}, {self.title!r}, is overdue\n")


overdue = rota.ReminderTable(tasks.DATABASE, "tasks", due="remind_at", where="not done", every="1d")

app.on_worker_start(tasks.create_table)
app.reminders(
    "overdue",
    get_next=overdue.get_next,
    deserialize=lambda row: Task(row["id"], row["owner"], row["title"]),
    bump=overdue.bump,
    interval="2s",
)
