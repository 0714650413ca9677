"""Rota: a job scheduler and process supervisor."""
