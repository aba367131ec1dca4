"""Image and text encoders, behind one interface and one cache."""
