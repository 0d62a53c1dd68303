"""Everything that knows how llama.cpp spells things: flags, processes, HTTP and logs."""
