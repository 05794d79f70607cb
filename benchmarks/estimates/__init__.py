"""The estimates, against runs that others measured and published."""
