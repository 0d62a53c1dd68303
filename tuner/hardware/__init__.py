"""This machine: its memory sensors, the load of other programs, and the lock between tuners."""
