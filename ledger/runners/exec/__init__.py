"""`runtab exec`: one command under a budget."""
