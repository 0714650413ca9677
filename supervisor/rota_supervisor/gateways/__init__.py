"""Supervised clients of the scheduler that face the outside: HTTP, and another program's job table."""
