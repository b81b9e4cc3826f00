"""The glimpse baselines: RAM (Mnih et al. 2014), RAM with a gist, and RAM without a policy."""
