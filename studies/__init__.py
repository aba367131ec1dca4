"""Measurements of the detector as a whole. Run one as: python -m studies.NAME"""
