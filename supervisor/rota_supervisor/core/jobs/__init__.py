"""Which jobs there are, and when their schedules fire."""
