"""Tuned kernels against the vendor's libraries."""
