"""This node among the others that share the store."""
