"""The HTTP service, its jobs and its workers."""
