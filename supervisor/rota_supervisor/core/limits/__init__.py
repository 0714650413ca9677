"""What holds a due run back beside its key: limits, rates and pauses."""
