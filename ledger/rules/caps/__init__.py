"""The rules of caps: amounts for a calendar period that many trees share. Pure."""
