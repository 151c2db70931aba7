"""Runs dbt: incrementally for the built-in models, and on stored tables for a study's own."""
