"""Makes all that people read: progress, tables of results and the HTML page."""
