"""Reading the table of sites."""

from pathlib import Path

import pytest
import tomli_w
import xlsxwriter

from iac_control import InputError, load_plant
from iac_control.fleet.columns import Template
from iac_control.fleet.sites import read_sites
from iac_control.plant.log_format import LogFormat
from support import EXAMPLES, ROOT, tank

pytestmark = pytest.mark.usefixtures("folder")
TABLE = "site,logs,goal,weights_2,actions.inflow.max\nnorth,a.csv,4.5,,2.5\nSüd,b.csv,,0.25,\n"
MEANT = [
    ("north", ["a.csv"], {"goal": 4.5, "weights": [1, 0.1]}, 2.5),
    ("Süd", ["b.csv"], {"goal": 4, "weights": [1, 0.25]}, 2),
]


def sites(text=None, name="sites.csv", **form):
    if text is not None:
        Path(name).write_bytes(text.encode(form.get("encoding", "utf-8")))
    template = Template.of("tank.toml", load_plant("tank.toml"))
    return read_sites(template, Path(name), LogFormat(**form))


def gist(found):
    return [
        (s.name, [log.name for log in s.logs], s.plant.constants, s.plant.actions["inflow"].max)
        for s in found
    ]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace("4.5", "4,5").replace("2.5", "2,5").replace("0.2", "0,2"),
        TABLE.replace(",", " , "),
        TABLE.replace("site,logs,goal", "Site,LOGS,Goal").replace("actions.in", "Actions.In"),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Our sites, 2026\n\n" + TABLE.replace("\nSüd", "\n,,,,\n\nSüd"),
        TABLE + "\n\n",
        TABLE.replace("\n", ",\n"),
        TABLE.replace("max\n", "max,# owner\n").replace("2.5\n", "2.5,Ann\n")[:-1] + ",\n",
        TABLE.replace("weights_2", "constants.weights").replace("0.25", '"[1, 0.25]"'),
    ],
)
def test_the_table_is_read_however_it_was_saved(text):
    assert gist(sites(text)) == MEANT


def test_a_workbook_is_read():
    with xlsxwriter.Workbook("sites.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Ask Ann")
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Our sites"])
        sheet.write_row(2, 0, TABLE.splitlines()[0].split(","))
        sheet.write_row(3, 0, ["north", "a.csv", 4.5, None, 2.5])
        sheet.write_row(4, 0, ["Süd", "b.csv", None, 0.25])
    assert gist(sites(name="sites.xlsx")) == MEANT


def test_options_settle_what_the_table_leaves_open():
    assert gist(sites(TABLE, encoding="cp1252")) == MEANT
    with pytest.raises(InputError, match="--encoding"):
        sites()
    with pytest.raises(InputError, match=r"decimals or thousands\. Set --decimal"):
        sites("site;logs;goal\nnorth;a.csv;1.500\n")
    assert sites(decimal=",")[0].plant.constants["goal"] == 1500
    assert sites(decimal=".")[0].plant.constants["goal"] == 1.5


def test_a_cell_takes_the_kind_of_its_key():
    (site,) = sites(
        "site,logs,mpc.horizon,sample_time,states.level.tag,parameters.target.tune,"
        "constraints.cap.penalty,actions.inflow.max,log.decimal\n"
        '007,a.csv,7,2min,0101,FALSE,50,inf,","\n'
    )
    plant = site.plant
    assert (plant.name, plant.mpc.horizon, plant.sample_time) == ("007", 7, 120)
    assert (plant.states["level"].tag, plant.parameters["target"].tune) == ("0101", False)
    assert dict(plant.constraints["cap"]).items() >= {("rule", "inflow <= 1.9"), ("penalty", 50)}
    assert (plant.actions["inflow"].max, plant.log.decimal) == (float("inf"), ",")


def test_paths_count_from_the_table(folder):
    (folder / "tables").mkdir()
    (folder / "tables" / "[1].csv").touch()
    (folder / "tables" / "bare.toml").write_text(tomli_w.dumps(tank(constants={"own": 1})))
    table = "site,logs,plant,goal,own\nx,../?.csv; ..\\a.csv,,5,\ny,[1].csv,bare.toml,,2\n"
    assert gist(sites(table, "tables/sites.csv")) == [
        ("x", ["a.csv", "b.csv", "c.csv"], {"goal": 5, "weights": [1, 0.1]}, 2),
        ("y", ["[1].csv"], {"own": 2}, 2),
    ]
    with pytest.raises(InputError, match=r"row 3 \(y\): bare.toml has no 'goal'"):
        sites(table.replace("toml,,", "toml,5,"), "tables/sites.csv")


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("gaol", "", "column 'gaol' is no constant or key of tank.toml. Did you mean 'goal'"),
        ("actions.inflw.max", "3", "Did you mean 'actions.inflow.max'"),
        ("weights_3", "3", "column 'weights_3' is no constant"),
        ("goal,goal", "3,4", "two columns are named 'goal'"),
        ("goal,constants.goal", "3,4", "set the same value"),
        ("weights_1,weights", '3,"[1, 2]"', "set the same value"),
        ("weights", "3", "has not the shape"),
        ("weights", '"[1,5, 2,5]"', "has not the shape"),
        ("weights", "[1; 2]", "is not a list"),
        ("goal", "4 m", r"row 2 \(x\): constants.goal: expected a finite number"),
        ("goal,weights_1", "4,5,", r"row 2 has 5 cell\(s\) and the header 4"),
        ("goal,weights_1", "4", r"row 2 has 3 cell\(s\) and the header 4"),
        ("goal,", "4,5", "column 4, which has no name"),
        ("goal,weights_1", '"4,5",1.5', "has a point and .* a comma"),
        ("actions.inflow.max", "-1", "no value lies between"),
        ("mpc.stage", "-square(inflow)", "convex"),
        ("plant", "absent.toml", "row 2: absent.toml: cannot be read"),
    ],
)
def test_a_fault_is_named(columns, cells, message):
    with pytest.raises(InputError, match=message):
        sites(f"site,logs,{columns}\nx,a.csv,{cells}\n")


@pytest.mark.parametrize(
    "name", ["..", "../x", "/x", "a\\b", "C:x", ".lock", "x.", "aux", "a\tb", "x" * 61]
)
def test_a_name_that_is_no_plain_folder_is_refused(name):
    with pytest.raises(InputError, match="cannot name a folder"):
        sites(f"site,logs\n{name},a.csv\n")


def test_the_faults_of_all_rows_are_told_together():
    with pytest.raises(InputError) as error:
        sites("site,logs\nSüd,a.csv\nSU\u0308D,b.csv\n,a.csv\nx,\ny,a.csv;d*.csv\n")
    title, *faults = str(error.value).splitlines()
    assert title == "sites.csv: 4 rows cannot be used."
    causes = ["share a folder with 'Süd'", "no name", "no logs", "no log matches 'd*.csv'"]
    assert [cause in fault for cause, fault in zip(causes, faults, strict=True)] == [True] * 4


def test_the_manual_shows_the_example():
    table = EXAMPLES / "fleet" / "sites.csv"
    assert table.read_text() in (ROOT / "docs" / "fleets.md").read_text()
    template = Template.of("tank.toml", load_plant(table.with_name("tank.toml")))
    assert gist(read_sites(template, table, LogFormat())) == [
        ("north", ["north.csv"], {"kept": 0.95, "goal": 4}, 2),
        ("south", ["south.csv"], {"kept": 0.9, "goal": 3.5}, 2.5),
    ]
