"""From clauses to the rules of a calendar."""
