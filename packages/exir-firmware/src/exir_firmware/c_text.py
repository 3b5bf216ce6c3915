"""Users' names and data as C source, in which they stay inert."""

import re
import unicodedata
from collections.abc import Iterator

_BYTES_PER_LINE = 20


def identifier(text: str) -> str:
    """The text as a C name. Accents are dropped, and other scripts are spelled in numbers to keep names apart."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(letter))
    spelled = "".join(
        f"u{ord(letter):x}" if letter.isalnum() and not letter.isascii() else letter for letter in letters
    )
    words = re.findall("[a-z0-9]+", spelled.lower())
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def string(text: str) -> str:
    """A literal of the text's UTF-8. An octal escape ends after three digits, and `?` could start a trigraph."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def byte_lines(data: bytes | memoryview) -> Iterator[str]:
    """The lines of an array's initializer."""
    for start in range(0, len(data), _BYTES_PER_LINE):
        yield f"    0x{data[start : start + _BYTES_PER_LINE].hex(',').replace(',', ',0x')},"
