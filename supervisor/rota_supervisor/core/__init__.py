"""The scheduler's rules, with no socket, clock or process in them.

Events and the time go into `core.turn.Core.turn`, and effects come out. The real loop, the test kit and the
simulation all drive it.
"""
