"""Datasets, images and class names."""
