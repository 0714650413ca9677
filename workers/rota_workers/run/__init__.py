"""Running one attempt: a function, a coroutine, a program or a row of the job table."""
