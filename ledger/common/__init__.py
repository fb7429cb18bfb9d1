"""Errors, money, text and the pydantic base. Pure."""
