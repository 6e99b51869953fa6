"""An exported program apart from the Python objects that it came from, as data."""
