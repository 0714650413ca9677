"""The protocol itself: what clients, the scheduler, the supervisor and workers send each other."""
