"""Parameters that several commands share."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

Switch = Annotated[bool, Parameter(show_default=False)]
AsJson = Annotated[bool, Parameter(name="--json", show_default=False)]
Pinned = Annotated[Sequence[str], Parameter(parse=False)]  # the words after `--`
