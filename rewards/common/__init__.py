"""What several rewards read their inputs with: views of the state, embeddings and recent experience."""
