"""Times embedding and prompt tuning beside their peers: the table of docs/performance.md."""
