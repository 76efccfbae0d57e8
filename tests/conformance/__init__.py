"""A run against a real Azure subscription. It shares no code with the lab. Start at __main__."""
