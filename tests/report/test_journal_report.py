import asyncio
import json

import pytest
from click.testing import CliRunner
from loop_fixture import start_loop
from loop_plants import TANK

import iac_control
from iac_control.cli import main
from iac_control.logs.journal_format import Cycle, Header
from support import MARKUP, tank_log


def report(*arguments, code=0):
    result = CliRunner().invoke(main, ["report", *map(str, arguments)])
    assert result.exit_code == code, result.output
    return result.output


def journal(path, changes, plant="tank"):
    """A line for each of `changes` to an uneventful cycle."""
    lines = [Header(plant=plant, sample_time=60, start="a")]
    usual = {
        "mode": "control",
        "status": "optimal",
        "bundle": "b",
        "seconds": 0.01,
        "follows": True,
    }
    lines += [
        Cycle(
            **usual
            | {"cycle": n + 1, "time": 1.75e9 + 60 * n, "measured": {"level": n % 7}}
            | change
        )
        for n, change in enumerate(changes)
    ]
    path.write_text("".join(f"{line.model_dump_json()}\n" for line in lines), encoding="utf-8")
    return path


@pytest.fixture
def journalled(tmp_path):
    """A loop that advises, controls and then loses a sensor: its folder and its last modes."""
    trained = iac_control.train(
        TANK, tank_log(tmp_path / "log.csv"), tmp_path / "run", iterations=2
    )
    bundle = iac_control.export(trained, tmp_path / "bundle").path

    async def run():
        async with start_loop(tmp_path, bundle) as made:
            await made.run_cycles(30)
            await made.take_control(50)
            made.dcs.force(level=float("nan"))
            return made.service.state, await made.run_modes(20)

    return asyncio.run(run())


def test_a_real_loops_journal_is_counted_and_drawn(journalled, tmp_path, visit):
    (state, last), out = journalled, tmp_path / "loop.html"
    health = json.loads(report(state, "--bundle", tmp_path / "bundle", "--out", out, "--json"))
    assert (health["cycles"], health["mode"]) == (100, last[-1])
    assert health["modes"]["advisory"] == 30
    assert health["modes"]["control"] == 50 + last.count("control")
    assert sum(health["rejected"].values()) == 20
    page = visit(out)
    assert page.locator(".verdict.bad").count() == 1
    assert "inflow min 0, max 2" in page.locator("figcaption").all_inner_texts()


@pytest.mark.parametrize(
    ("changes", "tone", "words"),
    [
        ([{}], "good", "In control"),
        ([{}, {"alarms": ["level"]}], "unsure", "drift alarm stands for level"),
        ([{"alarms": ["level"]}, {}], "unsure", "have cleared"),
        ([{"late": True}, {"mode": "advisory"}], "unsure", "Late: 1 cycle"),
        ([{"mode": "shed", "reason": MARKUP, "trouble": MARKUP, "measured": {}}], "bad", MARKUP),
    ],
)
def test_the_headline_follows_the_last_cycle(tmp_path, visit, changes, tone, words):
    report(journal(tmp_path / "a.jsonl", changes, MARKUP), "--out", tmp_path / "a.html")
    assert words in visit(tmp_path / "a.html").locator(f".verdict.{tone}").text_content()


def test_only_advisory_cycles_price_the_operators_moves(tmp_path):
    changes = [{"mode": "advisory"}, {"extra_cost": 3.0}, {"extra_cost": 0.0}]
    text = report(journal(tmp_path / "a.jsonl", changes), "--out", tmp_path / "a.html", "--json")
    assert json.loads(text)["extra_cost"] == 3


def test_the_size_does_not_grow_with_the_journal(tmp_path):
    for cycles in (5_000, 20_000):
        report(journal(tmp_path / "a.jsonl", [{}] * cycles), "--out", tmp_path / f"{cycles}.html")
    assert (tmp_path / "20000.html").stat().st_size < 1.05 * (tmp_path / "5000.html").stat().st_size


def test_wrong_arguments_exit_2_and_overwrite_nothing(tmp_path, awkward):
    file, out = journal(tmp_path / "a.jsonl", [{}]), tmp_path / "a.html"
    assert "ends in .html" in report(file, "--out", file, code=2)
    assert "own report" in report(file, "--out", awkward.bundle / "report.html", code=2)
    assert "different plants" in report(file, "--bundle", awkward.bundle, "--out", out, code=2)
    assert "cannot be written" in report(file, "--out", tmp_path / "no" / "a.html", code=2)
    assert "no cycle yet" in report(journal(file, []), "--out", out, code=2)
    assert not out.exists()
