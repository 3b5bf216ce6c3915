"""The templates of the files that firmware and its virtual board are made of."""

import jinja2

from exir_firmware.c_text import string

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("exir_firmware"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_ENVIRONMENT.filters["c_string"] = string


def render(template: str, /, **context: object) -> str:
    """The template's text. A user's name may appear only as an identifier, or through the filter `c_string`."""
    return _ENVIRONMENT.get_template(f"{template}.jinja").render(context)
