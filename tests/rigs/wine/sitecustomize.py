"""Steers Python around the calls that Wine 8 lacks, or only pretends to answer."""

import _winapi
import ctypes
import os
from contextlib import suppress

_QUERY_LIMITED_INFORMATION = 0x1000


def proc_exe(pid):
    try:
        handle = _winapi.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid)
    except OSError:
        raise ProcessLookupError(pid) from None
    text, size = ctypes.create_unicode_buffer(1024), ctypes.c_ulong(1024)
    ctypes.windll.kernel32.QueryFullProcessImageNameW(handle, 0, text, ctypes.byref(size))
    _winapi.CloseHandle(handle)
    return text.value


with suppress(ImportError):
    import psutil._psutil_windows

    psutil._psutil_windows.proc_exe = proc_exe


def symlink(*_, **__):
    """Wine reports success and makes nothing. Windows refuses a user without the privilege."""
    raise OSError(22, "A required privilege is not held by the client", None, 1314)


os.symlink = symlink
del _winapi.CopyFile2  # shutil does without it
