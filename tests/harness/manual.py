"""Following a page of the manual: its `sh` blocks are commands, and its `text` blocks are parts of their output."""

import re

import toolchain
from tests.harness.plugin import finish


def sections(page):
    """Return the text under each second-level heading."""
    return dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (toolchain.ROOT / page).read_text()))


def follow(section, start):
    """Run a section's commands with `start`, check the output that it shows, and return all of the output."""
    printed = ""
    for line in _lines_of_blocks(section, "sh"):
        command, _, code = line.partition("  # exit ")
        printed += finish(start(command), int(code or 0)).text
    assert not_printed(_lines_of_blocks(section, "text"), printed) == []
    return printed


def not_printed(shown, printed):
    """Return the lines that the output does not have, whatever its numbers and its line breaks are."""
    return [line for line in shown if line != "..." and _shape(line) not in _shape(printed)]


def _lines_of_blocks(section, language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", section)).splitlines()


def _shape(text):
    return " ".join(re.sub(r"\d+", "0", text).split())
