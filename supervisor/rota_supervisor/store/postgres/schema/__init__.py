"""The PostgreSQL schema: its scripts, and applying them."""
