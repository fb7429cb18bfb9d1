"""What runtab knows of each coding agent: its transcripts, its command line and its task list."""
