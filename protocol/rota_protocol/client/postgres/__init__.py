"""Reaching a store in PostgreSQL with no node beside the client."""
