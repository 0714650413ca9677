"""The store in PostgreSQL, which several nodes may share."""
