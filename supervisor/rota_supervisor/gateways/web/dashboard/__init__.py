"""The dashboard: pages rendered here, which one small script keeps fresh. Its buttons call the JSON API."""
