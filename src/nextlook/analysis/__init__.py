"""Measurements made from traces."""
