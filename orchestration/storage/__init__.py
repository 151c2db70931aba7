"""Immutable stored files, and the manifest that lists the current ones."""
