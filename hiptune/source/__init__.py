"""Tunes a kernel from its own file, on this machine: `hiptune.tune_source`."""
