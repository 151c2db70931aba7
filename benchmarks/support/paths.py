"""Locations of the repository and of the real data."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DATA_DIRECTORY = REPOSITORY.parent / "shared" / "data"
