"""Train and score several methods under the same conditions."""
