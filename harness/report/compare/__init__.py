"""Several runs side by side. `comparison.comparison` computes what every output then shows."""
