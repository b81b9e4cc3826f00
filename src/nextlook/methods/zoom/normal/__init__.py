"""`zoom` and its baselines, when they learn from good scenes alone. docs/zoom.md has the method."""
