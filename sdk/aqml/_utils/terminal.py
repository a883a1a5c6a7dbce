"""Terminal output, in which markup and control characters from user data are not interpreted."""

import re

from rich.console import Console

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def create_console(stderr: bool = True) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def escape_control_characters(text: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))
