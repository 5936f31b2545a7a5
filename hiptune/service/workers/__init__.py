"""The workers that run searches, each for one device."""
