"""The base of a residual policy: reading it, and running it beside the environment."""
