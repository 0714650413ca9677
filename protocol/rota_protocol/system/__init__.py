"""What every process needs of the operating system. None of it is protocol."""
