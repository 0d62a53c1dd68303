"""Models that predict a config's memory, speed and quality. They are pure, and launch nothing."""
