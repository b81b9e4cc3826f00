"""`zoom` and its baselines, when they learn from good scenes alone. docs/good-parts.md has the method."""
