"""What the buttons do. Each action answers with what came of it, or with a question to confirm first."""
