"""Images with optional labels: reading them, and the benchmarks."""
