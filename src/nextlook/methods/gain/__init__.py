"""The default method: a small head learns the map of expected information gain."""
