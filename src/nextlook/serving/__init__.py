"""`nextlook serve`: one model behind HTTP."""
