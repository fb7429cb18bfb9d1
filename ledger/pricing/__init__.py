"""What a model call costs, from the settings and the price lists."""
