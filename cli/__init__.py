"""The `scoutrl` command. Hydra is imported only here."""
