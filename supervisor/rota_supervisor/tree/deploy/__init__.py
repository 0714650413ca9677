"""`rota reload` and `rota restart`: moving a running node to new code."""
