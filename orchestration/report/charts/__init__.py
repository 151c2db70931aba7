"""Matplotlib charts of plain numbers and labels. They do not read the published tables."""
