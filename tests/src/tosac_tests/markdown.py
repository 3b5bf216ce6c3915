"""The examples in the manual."""

import re
from pathlib import Path


def code_blocks(page: Path) -> list[tuple[str, str]]:
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
