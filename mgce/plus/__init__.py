"""What the recipe `plus` adds to the paper. Each idea is a setting of its own."""
