"""Reading the files in which agents note their calls. Each agent's package supplies the format."""
