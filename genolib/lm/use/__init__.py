"""Putting a trained model to work: scores, variant effects, generation and embeddings."""
