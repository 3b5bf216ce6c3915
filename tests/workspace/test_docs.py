"""Every Python block of the manual runs, and so does every `$ tosac` line. A page's blocks share one folder."""

import pkgutil
import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import typer.main

from tosac.cli import app, main
from tosac_tests.host_firmware import uses_board
from tosac_tests.markdown import code_blocks
from tosac_tests.workspace import packages

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")])


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def has_examples(page):
    return any(language in ("python", "console") for language, _ in code_blocks(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    for number, (language, text) in enumerate(code_blocks(page)):
        if language == "python":
            # A block that starts with a file's name is that file, for the commands after it.
            named = re.match(r"# (\w+\.py)\n", text)
            file = tmp_path / (named[1] if named else f"block_{number}.py")
            file.write_text(text, encoding="utf-8")
            exec(compile(text, file, "exec"), vars(module))
        elif language == "console":
            for command in re.findall(r"^\$ tosac (.*)", text.replace("\\\n", ""), re.MULTILINE):
                if command.startswith("emulate") and not uses_board():
                    pytest.skip("the rest needs Arm's GCC, QEMU and CMake")
                with pytest.raises(SystemExit) as stop:
                    main(shlex.split(command, comments=True))
                assert stop.value.code == 0, command


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_dotted_names_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    modules = "|".join(["tosac_tests", *(package.module for package in packages().values())])
    for name in re.findall(rf"`((?:{modules})(?:\.\w+)+)", prose):
        pkgutil.resolve_name(name)


def test_quoted_source_is_current():
    """A block marked `py` is not run: it quotes the compiler."""
    files = [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("tests/src/**/*.py"), *ROOT.glob("examples/*.py")]
    sources = [path.read_text(encoding="utf-8") for path in files]
    quotes = [text for page in PAGES for language, text in code_blocks(page) if language == "py"]
    assert quotes and [quote for quote in quotes if not any(quote in source for source in sources)] == []


def test_every_compile_option_is_documented():
    manual = (ROOT / "docs" / "options.md").read_text(encoding="utf-8")
    flags = [option.opts[0] for option in typer.main.get_command(app).commands["compile"].params]
    assert [flag for flag in flags if flag.startswith("--") and not re.search(rf"{flag}(?![\w-])", manual)] == []
