"""The products of a language model's server, against the fastest of their peers."""
