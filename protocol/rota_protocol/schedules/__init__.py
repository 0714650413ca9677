"""When things repeat: cron and English calendars, and intervals."""
