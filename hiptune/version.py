"""This release's number."""

from importlib.metadata import PackageNotFoundError, version

try:
    VERSION = version("hiptune")
except PackageNotFoundError:  # run from a checkout that was never installed
    VERSION = "unknown"
