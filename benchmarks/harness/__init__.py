"""Reading a suite, and running its jobs."""
