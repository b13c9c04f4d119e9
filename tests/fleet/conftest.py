import pytest
import tomli_w

from support import tank, tank_log


@pytest.fixture(scope="session")
def lay_out():
    """Writes a template, with a scalar and a vector constant, and three logs into a folder."""

    def write(folder):
        template = tank(
            constants={"goal": 4, "weights": [1, 0.1]},
            constraints={"cap": "inflow <= 1.9"},
            cost={
                "formula": "weights[0] * square(level - goal) + weights[1] * square(inflow)",
                "discount": 0.9,
            },
        )
        (folder / "tank.toml").write_text(tomli_w.dumps(template))
        for seed, name in enumerate("abc"):
            tank_log(folder / f"{name}.csv", rows=120, seed=seed)
        return folder

    return write


@pytest.fixture
def folder(lay_out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lay_out(tmp_path)
