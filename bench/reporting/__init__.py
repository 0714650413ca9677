"""From the trials' figures to the report, its chart and its table of targets."""
