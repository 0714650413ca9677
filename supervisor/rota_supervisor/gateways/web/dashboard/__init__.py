"""The dashboard: pages that are rendered here and kept fresh by a script, and the actions behind their buttons."""
