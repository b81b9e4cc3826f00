"""EXPAC: look where imagined content would change the belief most."""
