"""The manual's commands run as they are printed, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from iac_control import Settings
from iac_control.logs.journals import read_journal
from support import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL
    )
    files, printed = iter(["plant.toml", "IO.toml"]), ""
    for language, text in blocks:
        if language == "toml":
            (tmp_path / next(files)).write_text(text)
        else:
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*program, text], cwd=tmp_path, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, done.stderr
            printed += done.stdout
    baseline, learned = map(float, re.findall(r"Mean cost a step under the \w+: (.*)", printed))
    assert "Verdict: deploy" in printed
    assert learned < 0.7 * baseline
    assert "\noptimal " in printed
    assert (tmp_path / "journal.html").exists()
    journal = read_journal(tmp_path / "state")
    assert journal["time"].n_unique() == 50
    assert (journal["status"] == "optimal").mean() > 0.5  # a busy machine makes some late


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_is_in_the_manual():
    text = (ROOT / "docs" / "training.md").read_text()
    assert [name for name in Settings.model_fields if name not in text] == []
