"""Datasets, result schemas, the estimator base class and parallelism, shared by all models."""
