"""The Dagster assets, resources and automation derived from the stage graph."""
