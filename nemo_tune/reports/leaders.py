"""The tables of a study's best trials, which the summary and the page share."""

from collections import Counter
from collections.abc import Sequence

from nemo_tune.reports import about, bill
from nemo_tune.reports.figures import STEP_TIME, TOKENS_PER_GPU, Table, figures_of, metrics_of
from nemo_tune.reports.settings import order, settings_text, shared_settings
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Standing, StoredStudy

_MOST_LEADERS = 5
_ESTIMATE_NOTE = "≈ marks an estimate from the first steps of a trial that was stopped early."


def leaders(study: StoredStudy) -> list[Standing]:
    """The winner with its measured runners-up, or the Pareto front."""
    return study.front if study.state.metrics[1:] else study.standings[:_MOST_LEADERS]


def leading_trials(study: StoredStudy) -> list[Standing]:
    """A thrifty search may measure only its winner, so stopped trials are runners-up too."""
    if not study.winner or metrics_of(study) != [STEP_TIME]:
        return leaders(study)
    winner, *others = study.standings + study.screened
    others.sort(key=lambda standing: standing.step_time_s)
    return [winner, *others][:_MOST_LEADERS]


def tables_of(study: StoredStudy) -> list[Table]:
    if not study.winner:
        return []
    knobs = about.section(study, "search").get("best_for_each")
    return [_leaders_table(study), *([_winners_table(study, knobs)] if knobs else [])]


def groups_in_order(study: StoredStudy) -> list[tuple[Settings, Standing | None]]:
    """Each value of `search.best_for_each`, with its winner if it has one."""
    tried = (study.group_of(record.resolved) for record in study.contenders)
    groups = dict.fromkeys([*map(Settings, study.state.groups), *tried]) | study.winners
    return sorted(groups.items(), key=lambda pair: [*map(order, pair[0].values())])


def why_none(study: StoredStudy, group: Settings) -> str:
    tried = Counter(r.outcome for r in study.contenders if study.group_of(r.resolved) == group)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in tried.items())
    return f"No result: {counts or 'no candidate was valid, or none was launched'}."


def scaling_efficiency(study: StoredStudy, group: Settings) -> float | None:
    """What each GPU gets done, as a share of what it does for the winner on the fewest nodes."""
    winners = study.winners
    if not group.get("nodes") or group not in winners:
        return None
    alike = (other for other in winners if Settings(other, nodes=group.nodes) == group)
    fewest = min(alike, key=lambda other: other.nodes)
    return _work_per_node(winners[group]) / _work_per_node(winners[fewest])


def _work_per_node(standing: Standing) -> float:
    batch = standing.resolved.get("global_batch_size") or 1
    return float(batch / standing.step_time_s / standing.resolved.nodes)


def _leaders_table(study: StoredStudy) -> Table:
    shown = leading_trials(study)
    columns = {"trial": [str(standing.number) for standing in shown]}
    columns |= {figure.label: list(map(figure.text_of, shown)) for figure in figures_of(study)}
    runs = [len(standing.records) if standing.is_measured else 0 for standing in shown]
    if max(runs) > 1:
        columns["runs"] = [str(count or "-") for count in runs]
    notes = [_ESTIMATE_NOTE] if 0 in runs else []
    return _with_settings(_leaders_title(study), columns, notes, shown)


def _leaders_title(study: StoredStudy) -> str:
    metrics, (first, last) = [figure.label for figure in metrics_of(study)], about.window(study)
    kind = "Pareto front of" if metrics[1:] else "Best by"
    return f"{kind} {' and '.join(metrics)}, over steps {first}-{last}"


def _winners_table(study: StoredStudy, knobs: Sequence[str]) -> Table:
    listed = groups_in_order(study)
    groups, winners = zip(*((group, won) for group, won in listed if won), strict=True)
    columns = {knob: [spell(group[knob]) for group in groups] for knob in knobs}
    columns["trial"] = [str(winner.number) for winner in winners]
    for figure in figures_of(study):
        if figure in (STEP_TIME, TOKENS_PER_GPU, *metrics_of(study)):
            columns[figure.label] = list(map(figure.text_of, winners))
    notes = []
    if "nodes" in knobs:
        shares = (scaling_efficiency(study, group) for group in groups)
        columns["scaling"] = [f"{share:.0%}" if share else "-" for share in shares]
        notes.append("Scaling is what each GPU gets done, against the fewest nodes.")
    if runs := bill.columns(study, winners):
        columns |= runs
        notes.append(bill.basis(study))
    title = f"The best for each value of {' and '.join(knobs)}"
    table = _with_settings(title, columns, notes, winners, knobs)
    for place, (group, winner) in enumerate(listed):
        if not winner:
            blanks = ["-"] * (len(columns) - len(knobs))
            row = (*(spell(group[knob]) for knob in knobs), *blanks, why_none(study, group))
            table.rows.insert(place, row)
    return table


def _with_settings(
    title: str,
    columns: dict[str, list[str]],
    notes: list[str],
    standings: Sequence[Standing],
    knobs_shown: Sequence[str] = (),
) -> Table:
    """The last column has each row's settings. A note has those that all the rows share."""
    shared = shared_settings([standing.settings for standing in standings])
    own = [settings_text(s.settings, {*shared, *knobs_shown}) for s in standings]
    if shared:
        notes = [*notes, f"In every row: {shared}"]
    return Table.of(title, columns | {"settings": own}, notes)
