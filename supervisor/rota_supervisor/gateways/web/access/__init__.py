"""Who may use the gateway, and from where."""
