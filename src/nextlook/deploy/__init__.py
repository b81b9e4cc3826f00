"""A `gain` model as ONNX, and the runner that goes with it."""
