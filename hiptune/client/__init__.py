"""The Python client: asking the service, and running its kernels."""
