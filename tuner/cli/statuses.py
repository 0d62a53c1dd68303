"""Exit statuses."""

FAILED, BAD_INPUT, STALE, INTERRUPTED = 1, 2, 3, 130
