"""Services: the long-lived programs of `[services]`."""
