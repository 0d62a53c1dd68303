"""The twin: a real llama-server, with hollow full-size models on simulated cards.

README.md says what it models, and what it cannot show. It takes nothing from `tuner` but the
downloads, so that it can judge spectune's predictions.
"""
