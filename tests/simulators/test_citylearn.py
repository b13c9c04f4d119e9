import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner

from iac_control import InputError, load_plant
from iac_control.cli import main
from iac_control.fleet.columns import Template
from iac_control.fleet.sites import read_sites
from iac_control.logs.reading import read_logs
from iac_control.model.estimator import plant_model
from iac_control.model.tape import Tape
from iac_control.plant.design import Design
from iac_control.plant.log_format import LogFormat
from iac_control.simulators.citylearn import running, sites
from iac_control.simulators.citylearn.buildings import read_buildings
from iac_control.simulators.citylearn.package import Package
from iac_control.simulators.citylearn.stores import Simulated
from support import need, shared_data

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def zone():
    return shared_data("citylearn", "zone1")


@pytest.fixture
def small_zone(zone, tmp_path):
    """Building 3 alone, which has no hot-water tank."""
    schema, folder = json.loads((zone / "schema.json").read_text()), tmp_path / "zone"
    schema["buildings"] = {"Building_3": schema["buildings"]["Building_3"]}
    folder.mkdir()
    (folder / "schema.json").write_text(json.dumps(schema))
    for name in ("Building_3.csv", "weather.csv", "carbon_intensity.csv"):
        shutil.copyfile(zone / name, folder / name)
    return folder


class Erratic:
    """Asks for anything, so that every store meets its limits."""

    def __init__(self, building):
        self.reach, self.rng = building.reach, np.random.default_rng(0)

    def __call__(self, observation, time):
        *fill, charge = self.rng.uniform(-self.reach, self.reach)
        return {"fill": np.array(fill), "charge": charge}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("agent", [running.RuleBased, Erratic])
def test_our_simulator_is_the_package_hour_by_hour(zone, agent):
    need(find_spec("citylearn"), "citylearn")
    buildings = read_buildings(zone)
    ours, theirs = (
        running.run(district, buildings, list(map(agent, buildings)), running.hours_of(150))
        for district in (Simulated(buildings), Package(zone))
    )
    for one, other in zip(ours, theirs, strict=True):
        for meters, truth in zip(one.meters, other.meters, strict=True):
            for name, value in truth.items():
                assert meters[name] == pytest.approx(value, abs=0.05 if name == "bought" else 1e-3)


def test_the_figures_are_those_of_the_challenge():
    energy = np.array([[1.0, -2.0], [3.0, 1.0], *[[0.0, 0.0]] * 22, [2.0, 0.0]])
    assert running.figures(energy) == {"cube": 37, "ramping": 11, "peak": 4, "daily peak": 3}


def test_the_plant_file_replays_what_the_stores_do_with_any_command(zone, tmp_path, monkeypatch):
    monkeypatch.setattr(sites, "RuleBased", Erratic)
    monkeypatch.setattr(sites, "LOGGED_HOURS", 200)
    sites.write_sites(tmp_path, read_buildings(zone)[:3], "rich", 7)
    template = Template.of("rich", load_plant(tmp_path / sites.TEMPLATE))
    for site in read_sites(template, tmp_path / sites.SITES, LogFormat()):
        tape = Tape(design := Design.initial(site.plant), read_logs(site.plant, site.logs))
        replayed = plant_model(design)(tape.acted(tape.rows), None)
        *stores, bought = np.abs(replayed - tape.states[tape.rows + 1]).max(axis=0)
        assert max(stores) < 0.02
        assert bought < 0.02 * site.plant.constants["battery_capacity"]


def test_from_the_data_to_a_score_as_the_manual_tells_it(small_zone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("citylearn", "prepare", small_zone, "--out", "sites").exit_code == 0
    template = tmp_path / "sites" / "template.toml"
    template.write_text(template.read_text().replace("horizon = 24", "horizon = 8"))
    done = command("fleet", template, "sites/sites.csv", "--out", "fleet", "--set", "iterations=2")
    assert done.exit_code == 0, done.output
    score = ["citylearn", "score", small_zone, "fleet", "--days", 21, "--json"]
    ours = json.loads(command(*score).output)
    assert ours["cube"] < 1
    need(find_spec("citylearn"), "citylearn")
    assert json.loads(command(*score, "--package").output) == pytest.approx(ours, abs=0.002)

    assert "not an empty folder" in command("citylearn", "prepare", small_zone, "--out", ".").output
    score[2] = shared_data("citylearn", "zone1")
    assert "Building_1" in command(*score).output
    schema = small_zone / "schema.json"
    schema.write_text(schema.read_text().replace('"safety_factor": 2.0', '"safety_factor": 3.0'))
    assert "its tanks are not those" in command("citylearn", "score", small_zone, "fleet").output


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("schema.json", '"efficiency": 1.0', '"efficiency": 0.9', "efficiency other than 1"),
        ("schema.json", '"dhw_device"', '"heating_device"', "has heating_device, which is not"),
        ("schema.json", '"nominal_power": 20.0', '"power": 20.0', "not laid out as"),
        ("schema.json", "}}}}", "", "not laid out as"),
        ("Building_3.csv", "cooling_demand", "cooling", "no column 'cooling_demand'"),
        ("Building_3.csv", "\n1,1,", "\n1,2,", "do not run hour by hour"),
        ("weather.csv", "\n17.81,", "\nwarm,", "a number for each of 8,760 hours"),
    ],
)
def test_data_that_we_would_simulate_wrongly_is_refused(small_zone, name, old, new, message):
    path = small_zone / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_buildings(small_zone)
