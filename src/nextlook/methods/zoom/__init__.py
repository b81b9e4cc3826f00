"""`zoom`, which finds small evidence in large scenes, and its baselines `scan` and `downscale`."""
