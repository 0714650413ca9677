"""Running one trial: its process, its servers, and the checks that every job ran once and was fsynced."""
