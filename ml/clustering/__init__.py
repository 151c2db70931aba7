"""Clustering of households by electricity consumption, and sub-clustering by time of use.

A "group" is either a cluster or a sub-cluster.
"""
