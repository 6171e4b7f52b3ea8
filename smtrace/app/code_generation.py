"""Write calls as Python source. Values go through `repr`, so a name can never become code."""

from typing import Any

LINE_LENGTH = 88


class Code(str):
    """Source text, to be written without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_call(function: str, /, *arguments: Any, **keywords: Any) -> Code:
    """Return a call on one line, or with an argument a line if it is long."""
    parts = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    if len(line := f"{function}({', '.join(parts)})") <= LINE_LENGTH:
        return Code(line)
    indented = "".join(f"\n{part}," for part in parts).replace("\n", "\n    ")
    return Code(f"{function}({indented}\n)")
