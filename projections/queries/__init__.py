"""What the reports, the pages and the metrics ask of the projections."""
