"""One package a feature, each declared in its feature.py. None imports another, and the core imports none."""
