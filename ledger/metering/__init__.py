"""From the agents' transcripts to spend: finding and following them, matching their calls, and pricing them."""
