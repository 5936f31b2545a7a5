"""The routes. Each module builds a router around the `Service` that it is given."""
