"""A change of the files on one node."""

import difflib
from dataclasses import dataclass, field

import yaml

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Files, Finding
from kubectl_kproxy.syntax import env_file, go_yaml
from kubectl_kproxy.syntax.credentials import redact, redact_file, redact_variable


@dataclass
class FilePlan:
    """The new texts of a node's files, and the findings about them."""

    # Only those that are to be different.
    files: dict[str, str | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def changed(before: Files, after: Files) -> dict[str, str | None]:
    """Return the files of `after` that differ from `before`."""
    return {path: text for path, text in after.items() if before.get(path) != text}


def reversal(now: Files, before: Files, after: Files, number: int) -> FilePlan:
    """Plan a return to the exact earlier bytes. In a file that was edited since, only the change's lines go back."""
    plan = FilePlan()
    for path, written in after.items():
        if now.get(path) == written:
            plan.files[path] = before[path]
        elif now.get(path) != before[path]:
            merged = taken_out(now.get(path) or "", before[path] or "", written or "")
            if merged is None:
                message = f"the lines that change {number} wrote in {path} have been edited since"
                raise Refused(message, "undo the later change first, or set the earlier value again")
            plan.files[path] = merged
    return plan


def taken_out(now: str, before: str, after: str) -> str | None:
    """Return `now` without the change from `before` to `after`, or None if later edits overlap it."""
    old, ours, lines = (text.splitlines(keepends=True) for text in (before, after, now))
    blocks = difflib.SequenceMatcher(None, ours, lines, autojunk=False).get_matching_blocks()
    opcodes = difflib.SequenceMatcher(None, ours, old, autojunk=False).get_opcodes()
    for kind, start, end, old_start, old_end in reversed(opcodes):
        if kind != "equal":
            # With the line on either side, so that what a neighbour has added to them is not orphaned.
            block = next(
                (b for b in blocks if b.a <= max(start - 1, 0) and min(end + 1, len(ours)) <= b.a + b.size), None
            )
            if block is None or not old or not ours:
                return None
            lines[start - block.a + block.b : end - block.a + block.b] = old[old_start:old_end]
    return "".join(lines)


def unified(before: Files, after: Files) -> dict[str, str]:
    """Return the lines that differ in each file. They have no numbers, so that similar nodes share them."""
    found = {}
    for path, text in sorted(changed(before, after).items()):
        old, new = (_hidden(path, each or "").splitlines() for each in (before.get(path), text))
        lines = [line for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:] if line[0] != "@"]
        found[path] = "".join(f"{line}\n" for line in lines or ["+(another credential)"])
    return found


def _hidden(path: str, text: str) -> str:
    if path.lower().endswith((".yaml", ".yml")):
        return redact_file(_without_listed_credentials(text))
    return redact(env_file.mapped(text, redact_variable))


def _without_listed_credentials(text: str) -> str:
    """Hide credentials in list items like NAME=value, which is how RKE2 takes variables."""
    lists = [value for root in go_yaml.nodes(text)[:1] if isinstance(root, yaml.MappingNode) for _, value in root.value]
    items = [item for each in lists if each.id == "sequence" for item in each.value if item.id == "scalar"]
    for item in reversed(items):
        name, _, value = item.value.partition("=")
        if name.isidentifier() and (shown := redact_variable(name, value)) != value:
            text = text[: item.start_mark.index] + go_yaml.inline(f"{name}={shown}") + text[item.end_mark.index :]
    return text
