"""The stage abstraction, the stage graph, model caching and executors."""
