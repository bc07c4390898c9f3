"""What the tests and the benchmarks share: the literal heads, and synthetic clips and stores."""
