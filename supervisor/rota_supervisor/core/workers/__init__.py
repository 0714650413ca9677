"""The node's workers: giving them runs, reading their outcomes, stopping them, and sizing the pools."""
