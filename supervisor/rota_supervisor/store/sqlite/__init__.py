"""The default store: one SQLite file in the home, with one connection that writes."""
