# Written by spectune from the profile coder.
# Start it with `llama-swap --config FILE`, or copy the model into yours.
models:
  "coder":
    cmd: |
      /opt/llama.cpp/llama-server
      --port ${PORT}
      -m /models/coder-Q4_K_M.gguf
      -c 16384
      -np 1
      -ngl all
      -fa on
      --spec-type ngram-mod,draft-mtp
      --spec-ngram-mod-n-max 96
      --spec-draft-n-max 3
    env:
      - "CUDA_VISIBLE_DEVICES=0"
