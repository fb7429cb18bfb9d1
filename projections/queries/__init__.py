"""What the service's pages ask of the projections."""
