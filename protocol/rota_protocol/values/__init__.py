"""Users' values, durations, errors and text, as they are read, stored and shown."""
