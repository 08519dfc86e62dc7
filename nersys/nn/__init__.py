"""Encoders, heads and losses: torch only."""
