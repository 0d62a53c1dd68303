"""A tune from start to end. It goes one way, and each stage returns a frozen value.

Wishes become a `Plan` (plan.py), which a `Survey` checks on the real server (survey.py). A
`Session` measures (session.py), and the answer is a `Profile` (answer.py). stages.py joins them.
"""
