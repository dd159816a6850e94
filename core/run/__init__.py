"""What a run is made of: its directory, identity, state, metrics, progress and signals."""
