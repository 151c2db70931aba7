"""warehouse.duckdb, and the metadata tables published with the results."""
