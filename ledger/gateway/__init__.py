"""A pass-through for the model APIs, which holds before a call and settles after it."""
