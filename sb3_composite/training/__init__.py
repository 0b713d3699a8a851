"""Losses, optimizers and the learners that apply them. Nothing here needs an env or an SB3 model."""
