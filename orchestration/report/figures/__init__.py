"""The charts, tables and notes of each section of the page."""
