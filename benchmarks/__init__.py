"""Scripts that make the tables which the docs mark as theirs. `python -m benchmarks --help` lists them."""
