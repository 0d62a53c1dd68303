"""All that differs between Windows, macOS and Linux. No other package asks which it is on.

`posix.py` and `windows.py` have the same names, and the first documents them.
"""

import sys

if sys.platform == "win32":
    from tuner.system import windows as _own
else:
    from tuner.system import posix as _own

CONDA_PROGRAMS, USUAL_SHELL = _own.CONDA_PROGRAMS, _own.USUAL_SHELL
COLLECTS_TIMES = _own.COLLECTS_TIMES
ProcessTree, describe_exit, program_names = _own.ProcessTree, _own.describe_exit, _own.program_names
start_shell, start_afterwards = _own.start_shell, _own.start_afterwards
stop_as_on_ctrl_c, signal_main_thread = _own.stop_as_on_ctrl_c, _own.signal_main_thread
make_private, own_folder_in, move_over = _own.make_private, _own.own_folder_in, _own.move_over
staying_awake, allowed_cores = _own.staying_awake, _own.allowed_cores
processor_name, release = _own.processor_name, _own.release
