from support.both_stores import shared_database, start

__all__ = ["shared_database", "start"]
