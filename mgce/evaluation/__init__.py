"""Looking inside a result: its errors, its experts, its attention, and how it differs from another."""
