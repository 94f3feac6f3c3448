"""iop-agent beside its peers. Start it with scripts/bench."""
