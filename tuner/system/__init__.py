"""All that differs between Windows, macOS and Linux. No other package asks which it is on.

`posix.py` and `windows.py` define the same names, and `posix.py` documents them.
"""

import sys

if sys.platform == "win32":
    from tuner.system.windows import *  # noqa: F403
else:
    from tuner.system.posix import *  # noqa: F403
