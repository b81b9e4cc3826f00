"""The papers' experiments, which `nextlook reproduce` runs, and their whole-image baselines."""
