"""Converting a job's arguments and result to plain values and back, by their annotations.

An annotation becomes a tree of converters. msgspec checks and parses the leaves, and pydantic its own models. The
branches are Rota's, as msgspec writes a named tuple as a list and takes no union of several dataclasses.
"""
