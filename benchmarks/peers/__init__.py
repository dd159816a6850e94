"""Other libraries, given the same work as Scout RL."""
