"""Inference of a source config from the content of a file, for `meterhouse inspect`."""
