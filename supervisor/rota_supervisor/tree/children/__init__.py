"""The supervisor's children: the scheduler, the gateways and the workers."""
