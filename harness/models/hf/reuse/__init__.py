"""The fast path: prompts share their computed prefixes, and replies are decoded together. `engine` runs it."""
