"""What the library and the exported runners both do.

These modules import only NumPy, each other and `nextlook.errors`. `export` joins those that a runner imports
into its `runner.py`, so their top-level names must differ. They take a saved record, such as a calibration,
as any object with its fields as attributes.
"""
