"""The benchmark without DVC: `misd benchmark`, `misd leaderboard` and `misd versus`."""
