"""A node as a machine: calls of the node script, and their answers."""

import base64
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_kproxy.distributions.rancher import Service
from kubectl_kproxy.errors import KproxyError, NoShell, Refused
from kubectl_kproxy.model import Files, Node
from kubectl_kproxy.targets.nodefiles import script, via
from kubectl_kproxy.targets.nodefiles.via import Shell

ScriptCall = Sequence[str]


class ScriptAnswer(defaultdict[str, list[str]]):
    """What the script has told, by key."""

    def one(self, key: str) -> str:
        """Return the last value of a key, or ""."""
        return "".join(self[key][-1:])

    def word(self, key: str) -> str:
        """Return the last value of a key, stripped."""
        return self.one(key).strip()

    @property
    def files(self) -> dict[str, str | None]:
        """The files that the script has read, by path."""
        return dict(zip(self["path"], self["text"], strict=True))

    def saved(self, side: str) -> dict[str, str | None]:
        """Return a change's files, as they were "before" or "after" it."""
        return {**dict(zip(self[side], self[f"{side}-text"], strict=True)), **dict.fromkeys(self[f"no-{side}"])}

    def service(self, program: str) -> Service:
        """Return the one service that runs this program, or refuse. Others may have similar names."""
        rows = zip(self["systemd"] or self["openrc"], self["unit"], self["env-files"], self["stale"], strict=True)
        found = {
            Service(name, text, tuple(filter(None, files.splitlines())), is_systemd=bool(self["systemd"])): stale
            for name, text, files, stale in rows
            if re.search(rf"""(?m)^[ \t]*(ExecStart|command)[ \t]*=["']?(\S*/)?{program}(["'\s]|$)""", text)
        }
        if len(found) != 1:
            many = (
                f"{' and '.join(each.name for each in found)} all run {program}, so the node's own "
                "service cannot be identified"
            )
            raise Refused(
                many if found else f"neither systemd nor OpenRC runs {program} on the node",
                "make the change on the node by hand",
            )
        ((service, stale),) = found.items()
        if stale == "yes":
            raise Refused(
                f"the unit {service.name} was edited, but not reloaded", "run on the node: systemctl daemon-reload"
            )
        return service


@dataclass(frozen=True)
class Host:
    """A node, and the shell that reaches it."""

    shell: Shell
    node: Node

    def ask(self, *calls: ScriptCall, stop: threading.Event | None = None) -> ScriptAnswer:
        """Run calls of the script. Raise Refused if it gave up, and NoShell if it is not known how far it got."""
        try:
            output, complaint = self.shell.run(self.node, script.calling(calls), stop or threading.Event())
        except KproxyError as error:
            raise NoShell(error.message, error.hint) from None
        answer = ScriptAnswer(list)
        # The last line may be cut, and a login may print lines of its own.
        for words in (line.split() for line in output.split("\n")[:-1] if line.startswith("kproxy ")):
            answer[words[1]].append(base64.b64decode("".join(words[2:])).decode(errors="surrogateescape"))
        if answer["error"]:
            raise Refused(answer.one("error"))
        if not answer["end"]:
            lines = [line.strip() for line in complaint.splitlines() if line.strip()]
            raise NoShell(lines[-1] if lines else "the shell gave no answer", via.hint(self.node, complaint))
        return answer


def writing(token: str, units: Sequence[str], before: Files, after: Files, seconds: float) -> list[ScriptCall]:
    """Return the calls that save the files, arm the timer, write the files and restart the units."""
    staged = [("stage", path, coded(before.get(path)), coded(text)) for path, text in after.items()]
    return [("begin", token, " ".join(units)), *staged, ("commit", f"{seconds:.0f}")]


def coded(text: str | None) -> str:
    """Encode a file's text as an argument of the script. No file is `-`."""
    return "-" if text is None else base64.b64encode(text.encode(errors="surrogateescape")).decode()
