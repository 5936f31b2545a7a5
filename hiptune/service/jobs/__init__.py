"""A job's life in the service: handing it out, telling of it, and waiting for it."""
