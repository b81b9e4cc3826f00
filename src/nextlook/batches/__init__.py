"""`predict` and `find` for many scenes: with a journal, and in this process or on a Dask cluster."""
