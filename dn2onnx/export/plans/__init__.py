"""Ways to write a network in float32. The plans for other formats are in `dn2onnx.precision`."""
