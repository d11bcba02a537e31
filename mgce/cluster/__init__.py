"""Clustering of vectors. Nothing here knows of images or of training."""
