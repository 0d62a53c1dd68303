"""Errors meant for users. Each message names the thing, the cause and the next step."""


class SpectuneError(Exception):
    """The root of every error that spectune raises on purpose."""


class InputError(SpectuneError):
    """A file, flag or value that the user gave cannot be used."""


class DeviceBusy(InputError):
    """Another tuner, or a server of the user's, has the device. A later run may work."""


class MeasurementError(SpectuneError):
    """No launch could be measured."""


class FetchError(SpectuneError):
    """A download, or its conversion, failed."""


class OutputError(SpectuneError):
    """A result could not be written to stdout."""
