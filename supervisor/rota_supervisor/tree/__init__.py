"""The supervisor: it starts, watches, replaces and reaps every other process of the node."""
