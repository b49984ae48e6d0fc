"""What tests and benchmarks share. Only `needs` imports pytest."""
