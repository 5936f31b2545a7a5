"""One `.hip` file and one `.py` file for each template."""
