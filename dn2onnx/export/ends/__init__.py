"""The ends of the graph: fitting a picture before the network, and boxes and NMS after it."""
