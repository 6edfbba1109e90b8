"""Rounds of proposing, simulating and training, with every step on disk."""
