"""Working through a dispatch: starting each run, and putting its outcome in the journal."""
