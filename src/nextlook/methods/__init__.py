"""The methods. No method imports another; `registry` lists them."""
