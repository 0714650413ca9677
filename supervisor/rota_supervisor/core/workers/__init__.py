"""The node's workers: what each has been given, reading its outcomes, stopping it, and sizing the pools."""
