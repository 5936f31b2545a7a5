"""Measures hiptune against the vendor libraries, and holds the speed targets."""
