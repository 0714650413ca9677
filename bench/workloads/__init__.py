"""The measurements. A function's docstring is its method, and is printed above its table."""
