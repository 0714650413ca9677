"""Pictures as geometry. Positions are percentages from the top left, so they fit any screen."""
