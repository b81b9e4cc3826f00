"""A model as ONNX, and the runners that go with it. Each runner stands alone, so they share no code."""
