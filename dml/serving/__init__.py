"""Using a trained model: predictions, embeddings, file formats and exports."""
