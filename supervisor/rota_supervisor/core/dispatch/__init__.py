"""Deciding which ready runs go to which workers."""
