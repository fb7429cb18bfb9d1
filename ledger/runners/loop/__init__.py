"""`runtab loop`: a whole plan under a budget."""
