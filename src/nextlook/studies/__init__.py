"""Many models under one protocol: comparisons, and the papers' experiments."""
