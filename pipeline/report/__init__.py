"""What people look at: the live view, result tables, charts and the HTML page."""
