"""The types that every layer shares, from the request to the database."""
