"""A trained model, its config, its folder, and an episode's file."""
