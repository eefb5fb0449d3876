"""The settings that turn one pod template into another."""

import json
from collections.abc import Iterator
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, Place, Setting, Settings
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import GATES
from kubectl_kproxy.plan import edits, settings, template, template_settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import variables


def compare_templates(old: Installation, new: Installation) -> Settings:
    """Return the settings that turn `old` into `new`, except for the image and the command line."""
    return (*_environment(old, new), *_parts(old, new))


def _parts(old: Installation, new: Installation) -> Iterator[Setting]:
    before = template.parts(old)
    after = template.parts(new)
    for place in after | before:
        keys = (place.kind, *place.path)
        value = after.get(place)
        if not template.same(before.get(place), value, keys):
            short = template.trimmed(value, keys)
            yield template_settings.from_stored(place, value if short is None else short)


def _environment(old: Installation, new: Installation) -> Iterator[Setting]:
    before, after = ({entry["name"]: entry for entry in each.container.get("env", [])} for each in (old, new))
    for name in after | before:
        if not template.same(before.get(name), after.get(name), ("env",)):
            yield variable(after[name]) if name in after else Setting("env", name, None)


def variable(entry: Json) -> Setting:
    """Return the setting that makes this entry of `env`."""
    text = variables.unescape(raw := entry.get("value", ""))
    if "valueFrom" not in entry and variables.escape(text) == raw:
        return Setting("env", entry["name"], text)
    body = {key: template.trimmed(value, (key,)) for key, value in entry.items() if key != "name"}
    return Setting("entry", entry["name"], json.dumps(body, ensure_ascii=False))


def interpret_patch(live: Installation, patched: Installation) -> Settings:
    """Turn a patch into settings, so that its flags, variables and image pass the same checks as any other."""
    if outside := _outside_the_template(live.workload, patched.workload):
        hint = f"such a change replaces no pod, so use: kubectl -n {live.namespace} patch daemonset {live.name}"
        raise Refused(f"the patch changes {outside}, which is outside the pod template", hint)
    name = live.container["name"]
    if all(container["name"] != name for container in patched.template["spec"]["containers"]):
        raise Refused(f"the patch removes the container {name}", "a merge patch replaces whole lists: remove --type")
    image = patched.container["image"]
    images = settings.from_image(image, None) if image != live.container["image"] else ()
    return (*compare_templates(live, patched), *images, *_flags(live, patched))


def _outside_the_template(old: Json, new: Json) -> str:
    fields = [("spec", key) for key in new["spec"] | old["spec"] if key != "template"]
    fields += [("metadata", key) for key in ("labels", "annotations", "finalizers", "ownerReferences")]

    def value(item: Json, section: str, key: str) -> Any:
        found = item[section].get(key) or None
        # The server counts the template's generations in an annotation.
        return (
            {k: v for k, v in (found or {}).items() if "daemonset.template" not in k} if key == "annotations" else found
        )

    return next((".".join(field) for field in fields if value(old, *field) != value(new, *field)), "")


def _flags(live: Installation, patched: Installation) -> Iterator[Setting]:
    if all(live.container.get(key) == patched.container.get(key) for key in ("command", "args")):
        return
    if _without_flags(live) != _without_flags(patched) or live.container["name"] != patched.container["name"]:
        hint = "a patch of `command` or `args` replaces the whole list; `kubectl kproxy set-arg` changes one flag"
        raise Refused("the patch changes how kube-proxy is started, and not only its flags", hint)
    before = live.line.values()
    after = patched.line.values()
    config = live.configuration
    for flag in sorted(before.keys() - after.keys()):
        option = names.find(flag)
        # Unsetting an option would take its value out of the config file as well.
        is_only_source = option and config.counts(option) and not (config.file and option.field)
        yield Setting("arg" if is_only_source else "stray", flag, None)
    for flag, texts in after.items():
        if texts == before.get(flag):
            continue
        option = names.resolve(flag)
        text = ",".join(texts) if option.type.repeats else texts[-1]
        found = settings.argument(flag, text)
        if flag != option.flag:
            raise Refused(
                f"kube-proxy has no flag --{flag}", f"set the option instead: kubectl kproxy set-arg {found[0]}"
            )
        if not config.counts(option):
            hint = f"set the option in the config file: kubectl kproxy set-arg {' '.join(map(str, found))}"
            raise Refused(f"kube-proxy would ignore the flag --{flag}, because --config is set", hint)
        # The flag holds every gate, so those that it no longer names are removed.
        reset = [Setting("arg", GATES.name, None)] if option is GATES else []
        yield from settings.merged(reset, tuple(found))


def _without_flags(installation: Installation) -> list[str]:
    line = installation.line
    for name in line.values():
        installation = edits.write(installation, Place("flag", installation.container["name"], (name,)), None)
    return list(installation.line.argv)
