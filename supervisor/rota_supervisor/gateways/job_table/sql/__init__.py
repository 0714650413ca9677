"""The application's database: connecting to it, and the statements on its table."""
