import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import iac_control
from iac_control.report.axes import calendar, linear
from iac_control.report.chart import Series, plot
from iac_control.report.outcome import HEADLINES
from iac_control.store.run import read_run
from support import MARKUP, tank, tank_log


def chart(page, title):
    return page.locator(f'svg[aria-label="{title}"]').first


def drawn(svg, kind):
    """A path's heights, read back through the chart's own tick labels."""
    ticks = svg.locator("text.y").evaluate_all(
        "t => t.map(e => [+e.getAttribute('y'), +e.textContent])"
    )
    pixels = re.findall(r"[ML]\S+ ([-\d.]+)", svg.locator(f"path.{kind}").first.get_attribute("d"))
    return np.polyval(np.polyfit(*np.transpose(ticks), 1), np.array(pixels, dtype=float))


def test_the_report_tells_the_runs_own_verdict_and_numbers(waterworks, visit):
    run, page = read_run(waterworks.run), visit(waterworks.bundle / "report.html")
    assert (waterworks.bundle / "report.html").read_bytes() == run.report
    verdict = page.locator("main > :first-child").inner_text()
    assert verdict.lower().startswith(run.verdict.decision)
    assert all(reason in verdict for reason in run.verdict.reasons)
    gain = run.verdict.replay.gain_over_logged
    assert f"{gain.low:.3g} to {gain.high:.3g}" in page.locator("dl").inner_text()
    assert page.locator("nav a").all_inner_texts() == [
        *(
            "Cost",
            "Trajectories",
            "Parameters",
            "Model",
            "Data",
            "Learning",
            "Sensitivity",
            "Record",
        )
    ]
    assert drawn(chart(page, "price"), "learned")[:48:2] == pytest.approx(
        run.parameters["price"], abs=1e-3
    )
    assert chart(page, "flow[0] → level[0]").count() == 1


def test_logged_trajectories_are_the_logs_last_quarter_with_their_limits(waterworks, visit):
    page, log = visit(waterworks.run / "report.html"), pl.read_csv(waterworks.log)
    first = (len(log) - 1) * 3 // 4
    tower, pump = chart(page, "level[1]"), chart(page, "flow[0]")
    assert drawn(tower, "logged") == pytest.approx(
        log["tower"][first : first + 169].to_numpy(), abs=0.01
    )
    assert drawn(pump, "logged")[:336:2] == pytest.approx(
        log["pump"][first : first + 168].to_numpy(), abs=0.1
    )
    assert drawn(tower, "limit") == pytest.approx([1], abs=0.01)


def test_markup_in_names_and_units_stays_text(awkward, visit):
    page = visit(awkward.bundle / "report.html")
    assert page.locator("h1").text_content() == MARKUP
    assert MARKUP in page.locator("td").all_text_contents()
    assert awkward.log.name in page.locator("section").last.inner_text()


def test_a_cost_column_gets_a_report_that_claims_nothing(tmp_path, visit):
    plant = tank(cost={"column": "paid"}, signals={"draw": {}}, mpc=tank()["mpc"] | {"horizon": 1})
    iac_control.train(
        plant, tank_log(tmp_path / "log.csv"), tmp_path / "run", iterations=4, method="obac"
    )
    page = visit(tmp_path / "run" / "report.html")
    assert page.locator("h2").first.inner_text().startswith("Not shown to be better")
    assert "Saved" not in page.inner_text("body")


def test_a_year_of_minutes_gives_a_small_report(tmp_path, visit):
    rng, rows = np.random.default_rng(0), 525_600
    inflow, draw = rng.uniform(0.5, 1.1, rows), rng.uniform(0.3, 0.7, rows)
    level = lfilter([0, 1], [1, -0.95], inflow - draw)
    seconds = 1_735_689_600 + 60 * np.arange(rows)
    log = pl.DataFrame({"seconds": seconds, "level": level, "inflow": inflow, "draw": draw})
    weekly = {"init": 8, "min": 0, "max": 10, "vary": "clock", "period": "1w"}
    run = iac_control.train(
        tank(parameters={"target": weekly}), log, tmp_path / "run", iterations=1
    )
    print(f"{len(run.report):,} bytes")
    assert "525,600 rows" in visit(tmp_path / "run" / "report.html").inner_text("body")


def test_only_deploy_is_green():
    assert [str(decision) for decision, (tone, _) in HEADLINES.items() if tone == "good"] == [
        "deploy"
    ]


@given(st.lists(st.floats(), min_size=1, max_size=6), st.sampled_from(["line", "steps", "dots"]))
def test_any_numbers_are_drawn_inside_the_frame(values, form):
    series = Series("", "learned", np.arange(len(values)), np.array(values), form)
    made = plot("", "", linear(0, len(values)), [series])
    heights = map(float, re.findall(r"[ML]\S+ ([^hLM]+)", made.path(series)))
    assert all(made.frame[1] <= height <= made.frame[3] for height in heights)
    assert len(set(made.y.ticks.values())) == len(made.y.ticks) >= 2


def test_a_long_series_keeps_its_one_spike_and_its_gap():
    x = np.r_[np.arange(100_000.0), 200_000 + np.arange(100_000.0)]
    series = Series("", "learned", x, np.zeros(len(x)))
    spiked = replace(series, y=np.where(x == 54_321, 7.0, 0))
    assert np.nanmax(spiked.points()[1]) == 7
    path = plot("", "", linear(0, 3e5), [spiked]).path(spiked)
    assert path.count("M") == 2
    assert len(path) < 15_000


@given(st.floats(1.7e9, 1.8e9), st.floats(0, 9))
def test_a_calendar_axis_has_a_few_ticks_within_it(first, power):
    axis = calendar(first, first + 10**power, "Europe/Berlin")
    assert 1 <= len(axis.ticks) <= 12
    assert all(axis.low <= tick <= axis.high for tick in axis.ticks)
