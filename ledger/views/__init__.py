"""What callers are told: answers, the status, descriptions of events, and advice. Pure."""
