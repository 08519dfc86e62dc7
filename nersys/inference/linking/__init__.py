"""What a linker needs in order to predict: its knowledge base, candidates, features and scores."""
