"""Ingestion of input files into typed Parquet. No row is dropped, and ambiguity is an error."""
