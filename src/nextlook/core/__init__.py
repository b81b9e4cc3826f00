"""Geometry, the four interfaces, the one loop, and what it returns."""
