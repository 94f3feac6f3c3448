"""Runs the real coding agents against a mock model."""
