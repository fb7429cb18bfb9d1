"""The rules of the budget. Pure: nothing here touches a clock, a file, the environment or a database."""
