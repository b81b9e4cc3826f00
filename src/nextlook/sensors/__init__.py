"""The kinds of glimpse."""
