"""The kinds of glimpse, and the scenes they are taken from."""
