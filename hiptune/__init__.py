"""A GPU kernel autotuning service."""
