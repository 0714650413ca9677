"""What happens to a run, from its submit until it is pruned."""
