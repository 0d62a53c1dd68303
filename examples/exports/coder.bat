@echo off
rem Written by spectune from the profile coder.
rem Arguments are passed on to llama-server, after the tuned ones.
setlocal DisableDelayedExpansion
set "CUDA_VISIBLE_DEVICES=0"
"/opt/llama.cpp/llama-server" ^
  -m /models/coder-Q4_K_M.gguf ^
  -c 16384 ^
  -np 1 ^
  --port 8081 ^
  -ngl all ^
  -fa on ^
  --spec-type "ngram-mod,draft-mtp" ^
  --spec-ngram-mod-n-max 96 ^
  --spec-draft-n-max 3 ^
  %*
