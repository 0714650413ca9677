"""From text to clauses."""
