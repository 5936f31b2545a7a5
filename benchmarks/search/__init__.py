"""How well and how quickly a search finds a config."""
