from functools import partial

import pytest
from playwright.sync_api import expect

from nemo_tune.errors import StudyError
from nemo_tune.findings import Kind, finding
from nemo_tune.reports.comparison import compare
from nemo_tune.reports.comparison_view import write_comparison
from nemo_tune.reports.page import write_report
from nemo_tune.spec import read
from nemo_tune.storage import read_study


@pytest.fixture
def show(page, tmp_path):
    """Opens a study's report. It must draw every chart, with no error and no request."""

    def show(shown, write=write_report):
        write(shown, path=(path := tmp_path / "report.html"))
        page.goto(path.as_uri())
        expect(page.locator(".chart:has(.trace)")).to_have_count(page.locator(".chart").count())
        assert page.errors == []
        assert page.locator("section:has(.charts):not(:has(.trace))").count() == 0
        assert page.urls == [path.as_uri()]
        assert list(tmp_path.iterdir()) == [path]
        return page

    return show


def column(page, heading):
    index = page.locator("#trials th").all_inner_texts().index(heading)
    return page.locator(f"#trials td:nth-child({index + 1})").all_inner_texts()


def test_the_decision_comes_first_and_every_section_follows(show, replayed):
    page = show(read_study(read(replayed)))
    decision = page.locator("section").first.inner_text()
    assert all(part in decision for part in ("Winner", "tp=2", "precision=fp8", "8.000 s"))
    assert "nemo-tune verify trains the export" in decision
    assert "replayed" in page.locator("header").inner_text()
    assert page.locator("section:has(.chart) h2").all_inner_texts() == [
        "Where the time and the memory go",
        "Best step time against simulated GPU-hours",
        "Step time against memory",
        "The effect of each knob",
        "Step-time curves",
        "Estimate against measurement",
    ]
    assert page.locator("figcaption").all_inner_texts() == ["tp", "micro_batch_size", "precision"]
    curves = page.locator("section", has_text="Step-time curves").locator(".chart")
    assert curves.evaluate("c => [c.layout.shapes[0].x0, c.layout.shapes[0].x1]") == [80, 100]
    best = (
        page.locator("section", has_text="Best step time against")
        .locator(".chart")
        .evaluate("chart => chart.data[0].y")
    )
    assert best == sorted(best, reverse=True)
    assert best[-1] == 8
    assert "CUDA out of memory" in page.locator("#failures").inner_text()
    assert "1 node of 8 × h100" in page.locator("#setup").inner_text()


def test_the_table_sorts_by_number_with_gaps_last(show, replayed):
    page = show(read_study(read(replayed)))
    ascending = ["8.000 s", "9.000 s", "12.00 s", "30.00 s"]
    for order in (ascending, ascending[::-1]):
        page.get_by_role("button", name="step time").click()
        assert column(page, "step time") == [*order, "-", "-", "-"]


def test_markup_in_a_name_a_value_or_a_log_stays_text(show, unruly):
    page = show(study := read_study(read(unruly)))
    assert page.evaluate("window.hacked") is None
    assert page.locator("h1").inner_text() == study.name
    assert "<script>window.hacked = 1</script>" in page.locator("#failures pre").first.inner_text()
    assert '<a href="//x.invalid">' in " ".join(page.locator(".xtick").all_text_contents())
    assert page.locator("main a, main img, main script").count() == 0


def test_no_trials(show, study_of):
    assert "No trial has run yet" in show(study_of()).locator("#decision").inner_text()


def test_no_winner_yet(show, study_of, trial):
    stopped = trial(outcome="stopped", screened_step_time_s=1.5, step_times={0: 9, 1: 1.5, 2: 1.5})
    page = show(study_of(stopped, trial(settings={"tp": 2}), trial(outcome="invalid")))
    assert "No winner" in page.locator("#decision").inner_text()
    assert column(page, "outcome") == ["stopped", "running", "invalid"]
    assert column(page, "step time") == ["-", "-", "-"]
    assert column(page, "screened (estimate)")[0] == "≈ 1.500 s"


def test_a_search_that_measures_only_its_winner(show, study_of, trial):
    screens = [
        trial(settings={"tp": tp}, outcome="stopped", screened_step_time_s=time_s, gpu_hours=1.0)
        for tp, time_s in ((2, 4.0), (1, 1.9), (4, 3.0))
    ]
    page = show(study_of(*screens, trial(2.0, gpu_hours=5.0)))
    times = page.locator("#leaders td:nth-child(2)").all_inner_texts()
    assert times == ["2.000 s", "≈ 3.000 s", "≈ 4.000 s"]
    lines = page.locator(".chart").first.evaluate("c => c.data.slice(0, 2).map(t => [t.x, t.y])")
    assert lines == [[[8, 8], [2, 2]], [[1, 2, 3, 8], [4, 1.9, 1.9, 1.9]]]


def test_several_metrics_and_the_versions(show, study_of, trial):
    runs = [
        trial(1.0, {"tp": tp}, values=v, tokens_per_second=v[0], peak_memory_gb=v[1], **more)
        for tp, v, more in (
            (1, (900.0, 70.0), {"environment": {"nemo": "2.7.3"}}),
            (2, (500.0, 30.0), {}),
            (4, (400.0, 50.0), {}),
        )
    ]
    page = show(study_of(*runs, metrics=["tokens_per_second", "peak_memory"]))
    assert page.locator("#leaders tbody tr").count() == 2
    front = page.locator(".chart").first.evaluate("c => c.data.map(t => [t.name, t.y])")
    assert front == [["measured", [400]], ["Pareto front", [500]], ["winner", [900]]]
    assert "2.7.3" in page.locator("#setup").inner_text()


def test_a_custom_objective_on_cpu(show, study_of, trial):
    runs = trial(1.0, values=(7.0,)), trial(2.0, {"tp": 2}, values=(-3.0,))
    page = show(study_of(*runs, metrics=["custom"], cluster={"gpu": "cpu"}))
    assert "tp=2" in page.locator("#decision").inner_text()
    assert column(page, "objective") == ["7.000", "-3.000"]
    assert "say nothing about GPUs" in page.locator("header").inner_text()


def test_days_against_cost_and_bars_that_add_up(show, sized):
    page = show(read_study(read(sized)))
    [line] = page.locator(".chart").first.evaluate("chart => chart.data")
    assert line["text"] == ["1 node, 100%", "2 nodes, 80%", "4 nodes, 50%"]
    days = [300e9 / (128 * 8192) * step_s / 86400 for step_s in (16, 10, 8)]
    assert line["x"] == pytest.approx(days)
    assert line["y"] == pytest.approx(
        [2 * 24 * d * g for d, g in zip(days, (8, 16, 32), strict=True)]
    )
    for index, measured in ((1, 8), (2, 65)):
        parts = page.locator(".chart").nth(index).evaluate("c => c.data.map(part => part.x[0])")
        assert sum(parts) == pytest.approx(measured, rel=0.001)
    assert page.locator("#winners tbody tr").count() == 3
    assert page.locator("#failures, #refused").count() == 0


def test_a_crowded_table_shows_its_reasons_whole_at_1280_pixels(show, page, study_of, trial):
    page.set_viewport_size({"width": 1280, "height": 800})
    figures = {"tokens_per_second_per_gpu": 12345.0, "peak_memory_gb": 50.0, "reason": "why " * 60}
    figures |= {"nodes": tuple(f"gpu-node-{n:03}" for n in range(64)), "screened_step_time_s": 2}
    runs = [
        trial(1.0 + n, {"cp": 7} | {f"model.config.option_{k}": n for k in range(12)}, **figures)
        for n in range(3)
    ]
    stall = finding(Kind.STALL_SEEN_ONCE, trials=[1], calm_s=0.8)
    show(study_of(*runs, spoiled=[0], doubts=[stall]))
    for box in page.locator(".scroll").all():
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert page.locator("#trials").inner_text().count("cp=7") == 1
    assert column(page, "reason")[0].startswith("(spoiled, and left out)")
    assert "gpu-node-063" in page.locator("#trials details").first.text_content()
    assert "A stall decides" in page.locator("#decision .doubt").inner_text()


def test_the_comparison_keeps_markup_as_text(show, study_of, trial):
    markup = "</title><script>window.hacked = 1</script><a href=//x.invalid>b</a>"
    studies = [
        study_of(trial(s, {"env.A": text}, step_times={80: s, 81: s}), name=text)
        for s, text in ((1.0, "before"), (1.25, markup))
    ]
    page = show(compare(studies), partial(write_comparison, paces=[], tolerance=0.03))
    assert page.locator("#decision").inner_text() == f"{markup} is slower than before: -20.0%."
    assert page.locator("#differences td").all_inner_texts() == ["env.A", "before", markup]
    assert markup in page.locator(".legendtext").all_text_contents()
    assert page.evaluate("window.hacked") is None
    assert page.locator("main a, main script").count() == 0


def test_a_path_that_cannot_be_written(study_of, tmp_path):
    (taken := tmp_path / "report.html").mkdir()
    with pytest.raises(StudyError, match="cannot be written"):
        write_report(study_of(), taken)
    assert list(tmp_path.iterdir()) == [taken]
