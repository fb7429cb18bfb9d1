"""Reading a plan's file, in each of the forms that people and agents write."""
