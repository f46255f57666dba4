"""What is done with a saved run: reading its replies again, replaying, resuming and scoring it."""
