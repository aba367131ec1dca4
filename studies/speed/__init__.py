"""Times embedding and prompt tuning beside their peers. Run it as ``python -m studies.speed``."""
