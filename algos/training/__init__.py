"""The one training loop, and what it shares between learners: the run, its identity and its options."""
