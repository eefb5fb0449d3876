"""From the words of the command line to a report."""

import logging
import re
import shlex
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from itertools import pairwise, takewhile

import typer
from typer.core import TyperArgument, TyperOption

from kubectl_kproxy.cli.call import Call, Connect
from kubectl_kproxy.cli.index import INSPECTING
from kubectl_kproxy.cli.values import BadValue
from kubectl_kproxy.cli.verb import Verb
from kubectl_kproxy.cli.verbs import VERBS
from kubectl_kproxy.errors import Exit, KproxyError, Refused
from kubectl_kproxy.model import listed
from kubectl_kproxy.reports.base import Report

_DRY_RUN = {"client": "true", "server": "true", "none": "false"}
# As in kubectl.
_ALIASES = dict.fromkeys(("describe svc", "describe services"), "describe service")
# What people know from other tools.
_SYNONYMS = {
    **dict.fromkeys(("rollback", "revert"), "undo"),
    **dict.fromkeys(("check", "doctor", "diagnose", "health"), "status"),
    **dict.fromkeys(("set", "edit"), "set-arg"),
    "continue": "resume",
    "test": "probe",
    "describe node": "status",
}
_SHORT = {"1": "true", "t": "true", "0": "false", "f": "false"}


def execute(words: Sequence[str], connect: Connect, prepare: Callable[[Call], None] = lambda _: None) -> Report:
    """Run one command, and print nothing. `connect` makes its Session, and `prepare` sees its flags first."""
    try:
        call = parse(words, connect)
        prepare(call)
        if not call.params.get("contexts"):
            return run(call)
        from kubectl_kproxy.cli import contexts

        return contexts.run(call, words, run)
    except KproxyError as error:
        return _as_report(error)


def run(call: Call) -> Report:
    """Run a parsed command on one cluster. A refusal is a report too."""
    try:
        report = _run(call)
    except KproxyError as error:
        report = _as_report(error)
    if wire := call.session.wire if "session" in vars(call) else None:
        report.context = wire.context
        report.server = wire.server
    return report


def _as_report(error: KproxyError) -> Report:
    findings = error.findings if isinstance(error, Refused) else []
    return Report(exit_code=Exit.REFUSED, findings=findings, error=error.message, hint=error.hint)


def _run(call: Call) -> Report:
    """Run the verb. Whatever stops it after its first write makes the command unfinished, and not refused."""
    try:
        return VERBS[call.verb].run(call)
    except (Exception, KeyboardInterrupt) as error:
        if not call.session.has_written:
            raise
        logging.getLogger(__name__).debug("stopped", exc_info=True)
        if isinstance(error, KproxyError):
            why = error.message
        else:
            why = "interrupted" if isinstance(error, KeyboardInterrupt) else f"internal error: {error!r}"
        hint = "the cluster was changed. To see its state, run `kubectl kproxy history` and `kubectl kproxy status`"
        return Report(exit_code=Exit.UNFINISHED, error=why, hint=hint)


def parse(words: Sequence[str], connect: Connect | None = None) -> Call:
    """Parse a command line, or refuse it."""
    name, rest = split(words)
    verb = _find(name, rest)
    see_help = f"see: kubectl kproxy {name} --help"
    if verb.takes_options and {"-v", "--v"} & set(takewhile(lambda word: word != name, words)):
        raise Refused(
            f"with {name}, -v is kube-proxy's option, and must come after {name}", "to see each request, use --debug"
        )
    try:
        call = verb.command.make_context(name, _as_kubectl_reads(verb, rest), obj=connect)
    except typer.TyperException as error:
        raise _refusal(verb, error, see_help) from None
    assert isinstance(call, Call)
    if call.args:
        raise Refused(f'unexpected argument "{call.args[0]}" for {name}', _suggest_flag(verb, call.args) or see_help)
    if verb.takes_options:
        _refuse_mistyped_flags(verb, call.params.get("words", []))
    return call


def _suggest_flag(verb: Verb, extra: Sequence[str]) -> str:
    """Return the command that was probably meant, if the extra arguments look like Services or nodes."""
    names = [re.sub(r"^(nodes?|services?|svc)/(?=[^/]+(/|$))", "", word) for word in extra]
    are_services = all("/" in name for name in names)
    flag = "--service" if are_services else "--node"
    if flag in verb.flags and not verb.arguments:
        return f"did you mean: kubectl kproxy {verb.name} {shlex.join(each for name in names for each in (flag, name))}"
    return (
        f"did you mean: kubectl kproxy describe service {shlex.quote(names[0])}"
        if are_services and verb.name == "status"
        else ""
    )


def split(words: Sequence[str]) -> tuple[str, list[str]]:
    """Return the verb's name, which flags may precede, and the other words."""
    name, rest = _split(words, None)
    if name not in VERBS:
        # A flag such as -f can take a value in one verb and none in another.
        for verb in VERBS.values():
            if verb.name in words and (other := _split(words, verb))[0] == verb.name:
                return other
    return name, rest


def _split(words: Sequence[str], verb: Verb | None) -> tuple[str, list[str]]:
    name = ""
    rest = list[str]()
    for before, word in pairwise(["", *words]):
        is_incomplete = not name or any(full.startswith(f"{name} ") for full in VERBS)
        if is_incomplete and _is_argument(verb, before, word):
            name = f"{name} {word}".strip()
        else:
            rest.append(word)
    return _ALIASES.get(name, name), rest


def _is_argument(verb: Verb | None, before: str, word: str) -> bool:
    """Return whether a word is neither a flag nor the value of the flag before it."""
    return not word.startswith("-") and not takes_value(verb, before)


def takes_value(verb: Verb | None, word: str) -> bool:
    """Return whether a flag takes a value in this verb, or, if the verb lacks it or is unknown, in any."""
    if verb and word in verb.flags:
        return not verb.flags[word].is_flag
    return word.startswith("-") and word in _flags_with_values()


@cache
def _flags_with_values() -> set[str]:
    return {spelling for verb in VERBS.values() for spelling, flag in verb.flags.items() if not flag.is_flag}


def wanted_output(words: Sequence[str]) -> str | None:
    """Find -o without parsing, so that even a mistake in other flags is reported in the format asked for."""
    match = re.search(r"(?:^|\0)(?:-o|--output)[=\0]?(json|yaml)(?:\0|$)", "\0".join(words))
    return match[1] if match else None


def _find(name: str, rest: Sequence[str]) -> Verb:
    if name not in VERBS:
        raise Refused(f'unknown command "{name}"', _suggest_command(name, rest))
    return VERBS[name]


def _suggest_command(name: str, rest: Sequence[str]) -> str:
    """Return the hint for an unknown command."""
    if name == "describe node" and (nodes := _arguments(VERBS["status"], rest)):
        return _suggest_flag(VERBS["status"], nodes)
    hyphenated = "-".join([name, *rest[:1]])
    near = hyphenated if hyphenated in VERBS else listed(_near(name), word="or")
    return f"did you mean {near}?" if near else "see: kubectl kproxy --help"


def _arguments(verb: Verb, words: Sequence[str]) -> list[str]:
    """Return the words that are neither flags nor their values."""
    return [word for before, word in pairwise(["", *words]) if _is_argument(verb, before, word)]


def _near(name: str) -> list[str]:
    """Return the commands to suggest. A suggestion is often run unread, so only a near typo counts."""
    if name in _SYNONYMS:
        return [_SYNONYMS[name]]
    first, _, second = name.partition(" ")
    family = {full.partition(" ")[2]: full for full in VERBS if full.startswith(f"{first} ")}
    typed, known = (second, family) if family else (name, {full: full for full in VERBS})
    # "get-arg" is one letter from "set-arg", and means the opposite.
    fair = [word for word, full in known.items() if word[0] == typed[:1].lower() or full in INSPECTING]
    return [known[word] for word in get_close_matches(typed.lower(), fair, n=1, cutoff=0.75)] or [*family.values()]


def _refusal(verb: Verb, error: typer.TyperException, see_help: str) -> Refused:
    match error:
        case BadValue(param=TyperOption(opts=[*_, label]) | TyperArgument(metavar=label)):
            return Refused(f'invalid value "{error.given}" for {label}: {error.message}')
        case typer.BadParameter(param=TyperArgument(required=True) as missing, message=""):
            return Refused(f"{verb.name} needs {verb.placeholder(missing)}", see_help)
    message = error.format_message().rstrip(".")
    if unknown := re.match(r"No such option:? '?(-[^\s'.]+)", message):
        return _refuse_flag(verb, unknown[1], see_help)
    return Refused(message[0].lower() + message[1:], see_help)


def _refuse_flag(verb: Verb, flag: str, otherwise: str) -> Refused:
    near = get_close_matches(flag, verb.flags, n=1, cutoff=0.8)
    if (verb.name, flag) == ("logs", "--grep"):
        otherwise = "to search the log: kubectl kproxy logs | grep TEXT"
    return Refused(f"{verb.name} has no flag {flag}", f"did you mean {near[0]}?" if near else otherwise)


def _as_kubectl_reads(verb: Verb, words: Sequence[str]) -> list[str]:
    """Rewrite --boolean=true and -o=json, which kubectl's flag library accepts, for typer."""
    result: list[str] = []
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        is_value = at and words[at - 1] in verb.flags and takes_value(verb, words[at - 1])
        if not equals or is_value or name not in verb.flags:
            result.append(word)
        elif verb.flags[name].is_flag:
            value = (_DRY_RUN if name == "--dry-run" else _SHORT).get(value.lower(), value.lower())
            if value not in ("true", "false"):
                choices = "client, server or none" if name == "--dry-run" else "true or false"
                raise Refused(f'invalid value "{value}" for {name}: expected {choices}')
            spellings = verb.flags[name].opts
            result = [*result, name] if value == "true" else [each for each in result if each not in spellings]
        else:
            result += [name, value]
    return result


def _refuse_mistyped_flags(verb: Verb, words: Sequence[str]) -> None:
    from kubectl_kproxy.options import names

    for name in (word.partition("=")[0] for word in words if word.startswith("--")):
        refusal = _refuse_flag(verb, name, "")
        if refusal.hint and not names.find(name):
            raise refusal
