"""What several rewards read their inputs with: views of the state, images, embeddings, recent experience."""
