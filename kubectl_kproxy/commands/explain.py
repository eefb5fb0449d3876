"""`explain`: the option table."""

from kubectl_kproxy.options import names, table
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.reports.options import Explanation, OptionRow


def run(name: str | None) -> Explanation:
    """Describe one option, those that contain a word, or all of them."""
    options = table.OPTIONS if name is None else _matching(name) or [names.resolve(name)]
    return Explanation(options=[_row(option) for option in options])


def _matching(word: str) -> list[Option]:
    """Return the options whose flag or field contains a word that is no option's name."""
    part = names.squashed(word)
    if not part or names.find(word):
        return []
    return [o for o in table.OPTIONS if any(part in names.squashed(name or "") for name in (o.flag, o.field))]


def _row(option: Option) -> OptionRow:
    field_versions = str(option.field_in) if option.field else None
    return OptionRow(
        name=option.name,
        flag=option.flag,
        field=option.field,
        type=option.type.name,
        default=option.text(option.default),
        summary=option.summary,
        choices=list(option.choices),
        flag_versions=str(option.flag_in) if option.flag else None,
        field_versions="ignored" if option.field_is_dropped else field_versions,
        flag_beats_file=option.beats_file,
        modes=list(option.modes),
        accepts=option.check.accepts,
        forbidden=option.forbidden,
    )
