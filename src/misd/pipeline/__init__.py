"""What the DVC stages share: parameters, plans, and where files go."""
