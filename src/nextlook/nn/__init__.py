"""Networks that several methods can share."""
