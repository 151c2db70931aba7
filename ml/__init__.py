"""The models: frames and settings in, frames and fitted models out."""
