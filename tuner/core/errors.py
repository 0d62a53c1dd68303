"""Errors meant for users. Each message names the thing, the cause and the next step."""


class SpectuneError(Exception):
    """The root of every error that spectune raises on purpose."""


class InputError(SpectuneError):
    """A file, flag or value that the user gave cannot be used."""


class MeasurementError(SpectuneError):
    """No launch could be measured."""


class FetchError(SpectuneError):
    """A download, or its conversion, failed."""
