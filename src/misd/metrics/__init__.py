"""Measures of anyone's scores. Pure functions on arrays; an undefined value is NaN."""
