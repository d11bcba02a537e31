"""What the notebooks stand on: a lesson's data and runs, and copying or exporting the course."""
