"""The application: the study file, ingest, Dagster definitions, publishing and the CLI."""
