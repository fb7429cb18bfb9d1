"""What runtab knows of each model provider: its routes, the most that a request can cost, and its usage."""
