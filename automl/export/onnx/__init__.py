"""A whole model as one ONNX graph, written from the plain arrays of its parts."""
