"""Folders, tables, hub datasets, images and class names, as users have them."""
