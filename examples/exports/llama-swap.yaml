# Written by spectune from the profile coder.
# Copy the model into your own file, or start this one with:
#   llama-swap --config FILE --listen 127.0.0.1:8081
models:
  coder:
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
