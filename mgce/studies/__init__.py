"""The paper's tables and figures as grids of configs, and the batches that run them."""
