"""An example plugin for hiptune. Its pyproject.toml names the op and the templates."""
