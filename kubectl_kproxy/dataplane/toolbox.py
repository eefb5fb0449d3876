"""Runs the programs of kube-proxy's image in its own container, through `pods/exec`."""

import re
import shlex
from collections.abc import Sequence
from functools import partial

from kubectl_kproxy.dataplane.programs import Command, Output
from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api, twice
from kubectl_kproxy.model import Execution, Pod

NO_PERMISSION = "no permission to create pods/exec"
# The rules of 2,000 Services with 10 endpoints each are 6 MiB in iptables mode, and 20 MiB in nftables mode.
MOST_OUTPUT = 96 * 2**20
# What a shell returns for a program that it cannot run.
_NOT_FOUND = (126, 127)
NOT_STARTED = re.compile(r"executable file .*not found|exec.*no such file or directory", re.IGNORECASE)
_TOO_LARGE = Output(1, "", f"the node printed more than the limit of {MOST_OUTPUT // 2**20} MiB")


class Toolbox:
    """Runs commands in kube-proxy's containers. It remembers what is forbidden, and what each image lacks."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._denied: set[str] = set()
        # Each as an image and a program.
        self._missing: set[tuple[str, str]] = set()

    def run(self, pod: Pod, commands: Sequence[Command], seconds: float) -> dict[str, Output]:
        """Run the commands in order, and return their outputs by name. Raises KproxyError if the pod cannot be entered.

        Entering a container is slow, so a shell runs them all, if the image has one.
        """
        if len(commands) > 1:
            marker = f"kproxy-{self._api.runtime.unique()}"
            lines = [f'{shlex.join(each.words)}; echo "\n{marker} $?"; echo "\n{marker} 0" >&2' for each in commands]
            whole = self._run_one(pod, ("sh", "-c", "\n".join(lines)), seconds)
            if whole.code is not None:
                return _split(whole, marker, commands)
        outputs = {each.name: self._run_one(pod, each.words, seconds) for each in commands}
        return {name: _TOO_LARGE if len(each.text) >= MOST_OUTPUT else each for name, each in outputs.items()}

    def _run_one(self, pod: Pod, words: tuple[str, ...], seconds: float) -> Output:
        program = (pod.container.get("image", ""), words[0])
        if program in self._missing:
            return Output(None, "")
        ended = self._execute(pod, words, seconds)
        if ended.code in _NOT_FOUND or (not ended.output and NOT_STARTED.search(ended.errors)):
            self._missing.add(program)
            return Output(None, "")
        if ended.code is None and not ended.is_cut:
            raise Unreachable(ended.errors or f"no answer within {seconds:.0f}s")
        return Output(1 if ended.code is None else ended.code, ended.output, ended.errors)

    def _execute(self, pod: Pod, words: tuple[str, ...], seconds: float) -> Execution:
        if pod.namespace in self._denied:
            raise KproxyError(NO_PERMISSION)
        path = f"{paths.build('pods', pod.namespace, pod.name)}/exec"
        try:
            # The commands only read, so they are safe to repeat.
            return twice(
                partial(self._api.execute, path, pod.container["name"], words, timeout=seconds, most=MOST_OUTPUT)
            )
        except ApiError as error:
            if error.status != 403 or " cannot " not in error.message:
                raise
            self._denied.add(pod.namespace)
            raise KproxyError(NO_PERMISSION) from None


def _split(whole: Output, marker: str, commands: Sequence[Command]) -> dict[str, Output]:
    """Return each command's part of a shell's output. A part with no marker after it was cut off."""
    separator = re.compile(rf"\n{marker} (\d{{1,3}})\n")
    texts = separator.split(whole.text)
    errors = iter(separator.split(whole.errors)[::2])
    outputs = dict.fromkeys((each.name for each in commands), _TOO_LARGE)
    for command, text, code in zip(commands, texts[::2], map(int, texts[1::2]), strict=False):
        outputs[command.name] = Output(None if code in _NOT_FOUND else code, text, next(errors, ""))
    return outputs
