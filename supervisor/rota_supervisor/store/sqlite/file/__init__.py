"""The store's file: its schema, opening it, its backups and the room on its disk."""
