"""All that exists only to open the files of earlier releases. `tests/saved/` has one of each format.

A migration changes no weight, number of steps or stop rule, since a saved episode holds a digest of those.
"""
