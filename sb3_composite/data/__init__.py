"""Replay storage, sampling and the batches that losses read."""
