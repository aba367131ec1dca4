"""Where jobs run, and what they say meanwhile."""
