"""The one training loop, its checkpoints, and the launching of several processes."""
