"""The process tree, the scheduler, its stores and the gateways."""
