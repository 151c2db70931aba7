"""A seeded generator of synthetic meter data with known ground truth."""
