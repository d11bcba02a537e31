"""Your own images: from a folder to named categories, and on to the next run."""
