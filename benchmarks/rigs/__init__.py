"""Stand-ins for hardware, shared by the benchmarks and the tests."""
