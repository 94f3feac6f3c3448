"""The soak test. Start it with scripts/soak."""
