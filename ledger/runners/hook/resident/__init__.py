"""The process that keeps runtab loaded between hooks."""
