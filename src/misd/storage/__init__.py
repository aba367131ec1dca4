"""Atomic, versioned files without pickle."""
