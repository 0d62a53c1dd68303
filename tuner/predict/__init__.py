"""Models of memory, of the machine and of drafters. They are pure, and launch nothing."""
