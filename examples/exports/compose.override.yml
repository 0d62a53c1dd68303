# Written by spectune from the profile coder.
# Give it after your own file: docker compose -f compose.yml -f FILE up
services:
  "llm":
    command: ["-m", "/models/coder-Q4_K_M.gguf", "-c", "16384", "-np", "1", "--port", "8081", "-ngl", "all", "-fa", "on", "--spec-type", "ngram-mod,draft-mtp", "--spec-ngram-mod-n-max", "96", "--spec-draft-n-max", "3"]
