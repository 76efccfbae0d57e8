"""Holds the lab's traffic against the API definitions that tools/definitions installs."""
