"""Parsers shared by every source: tables, numbers, timestamps, layouts and column mapping."""
