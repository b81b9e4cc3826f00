"""Pictures drawn from traces, and the public functions that draw them."""
