"""What `rota.otel` and `rota.sentry` share: following each attempt to its end, and keeping secrets out."""
