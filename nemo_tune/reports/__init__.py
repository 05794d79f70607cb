"""A stored study → the summary, the report page, the exports and the dashboard."""
