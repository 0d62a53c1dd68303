"""Runs a tune from start to end, as a series of stages that each return a frozen value.

The user's arguments (`Wishes`) become a `Plan` of what can be tried (plan.py). A `Survey` checks
that plan on the real server without timing anything (survey.py), a `Session` does the measuring
(session.py), and the result is a `Profile` (answer.py). stages.py calls them in order.
"""
