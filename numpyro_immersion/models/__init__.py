"""The conjugate model and its exact sampler."""
