"""Reading Stable-Baselines3's agents, without running their pickles."""
