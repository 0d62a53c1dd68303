"""What the tests on the twin share."""

import shutil
import sys

import pytest

ON_THE_TWIN = [
    pytest.mark.live,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
    ),
]


def short_prompts(tokens):
    return [{"prompt": f"{n} a b", "max_tokens": tokens, "temperature": 0} for n in range(6)]
