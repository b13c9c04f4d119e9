import pytest

from iac_control.logs.reading import read_logs
from iac_control.plant.spec import Plant


def _plant(sample_time="1min", timezone="UTC", tables=None, **log):
    tables = {"states": {"x": {}}, "actions": {"u": {}}, "cost": {"formula": "0"}, **(tables or {})}
    return Plant.parse(
        {
            "format": 1,
            "name": "test",
            "sample_time": sample_time,
            "timezone": timezone,
            "log": log,
            "dynamics": {name: name for name in tables["states"]},
            "mpc": {"horizon": 1, "stage": "0"},
            **tables,
        }
    )


@pytest.fixture(scope="session")
def plant():
    """Makes a plant with a state `x` and an action `u`. Other keywords go to its `log` table."""
    return _plant


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads texts as the files log1.csv, log2.csv, ... of such a plant."""
    folder = tmp_path_factory.mktemp("logs")

    def read(*texts, **keys):
        paths = [folder / f"log{number + 1}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs(_plant(**keys), paths)

    return read
