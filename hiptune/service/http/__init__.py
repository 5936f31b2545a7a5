"""The HTTP side: the application, the checks on every request, and the routes."""
