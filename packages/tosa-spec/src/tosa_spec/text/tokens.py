"""Splits the text form into tokens, and reads its lists and literals."""

import json
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from ..errors import TosaError

T = TypeVar("T")

_SPACE = re.compile(r"(?:\s++|#.*+)*+")
_TOKEN = re.compile(r'[%$]?"(?:[^"\\\n]++|\\.)*+"|[%$][\w.]++|[\w.+-]++|.|\Z')
_WORDS = {"true": True, "false": False}


class Tokens:
    """A cursor in the tokens of a text. `next` is the token ahead, or empty at the end."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._start = self._end = self._taken = 0
        self.next = ""
        self.take()

    @property
    def line(self) -> int:
        """The line of the token that was taken last."""
        return self._text.count("\n", 0, self._taken) + 1

    def take(self) -> str:
        space = _SPACE.match(self._text, self._end)
        token = space and _TOKEN.match(self._text, space.end())
        assert token is not None
        taken, self.next = self.next, token[0]
        self._taken, self._start, self._end = self._start, token.start(), token.end()
        return taken

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise unexpected(f"'{token}'", found)

    def choice(self, what: str, options: Mapping[str, T]) -> T:
        """The option that the next word names, in any case."""
        word = self.take()
        if word.lower() not in options:
            raise unexpected(what + (f" ({', '.join(options)})" if 0 < len(options) <= 12 else ""), word)
        return options[word.lower()]

    def items(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.next != closing and not self.accept(","):
                raise unexpected(f"',' or '{closing}'", self.take())
        return items

    def name(self, sigil: str) -> str:
        token = self.take()
        if not token.startswith(sigil) or token == sigil:
            raise unexpected(f"a name like {sigil}x", token)
        return _unquote(token[1:]) if token[1] == '"' else token[1:]

    def string(self) -> str:
        return _unquote(self.take())

    def number(self) -> int | float:
        token = self.take()
        if token.lower() in _WORDS:
            return _WORDS[token.lower()]
        try:
            return int(token) if token.lstrip("+-").isdigit() else float(token)
        except ValueError:
            raise unexpected("a number", token) from None

    def integer(self) -> int:
        number = self.number()
        if isinstance(number, bool | float):
            raise unexpected("an integer", str(number).lower())
        return number


def unexpected(wanted: str, found: str) -> TosaError:
    return TosaError(f"expected {wanted}, but found {f'{found!r:.60}' if found else 'the end'}")


def _unquote(token: str) -> str:
    try:
        text = json.loads(token) if token.startswith('"') else None
        if isinstance(text, str):
            return text.encode().decode()  # refuses half a surrogate pair, which no file can hold
    except ValueError:
        pass
    raise unexpected("a string", token)
