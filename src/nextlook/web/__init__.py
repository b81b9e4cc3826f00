"""What `serve` and `studio` share: who may ask, how errors are answered, and the server."""
