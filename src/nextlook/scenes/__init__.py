"""One image: decoding it, its levels, and resampling it."""
