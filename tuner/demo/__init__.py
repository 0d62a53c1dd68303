"""Gets the llama.cpp build and the small model that `spectune demo` tunes."""
