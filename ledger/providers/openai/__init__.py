"""OpenAI, and the many hosts that speak its APIs."""
