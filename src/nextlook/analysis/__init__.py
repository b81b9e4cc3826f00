"""The verbs that measure a model: evaluate, calibrate, audit and explain."""
