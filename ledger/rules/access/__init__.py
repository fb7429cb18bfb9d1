"""Who may do what under the service: tokens, roles, and the guards on each command. Pure."""
