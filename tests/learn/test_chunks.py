import numpy as np
import pytest

from iac_control.learn import chunks
from iac_control.learn.actor import sensitivities
from iac_control.learn.policy import OptimalValue, Policy
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from support import tank

COUNT = 40


def test_results_do_not_depend_on_how_many_situations_are_taken_at_once(monkeypatch):
    design, rng = Design.initial(check_plant(tank())), np.random.default_rng(0)
    policy, situations = Policy(design, ["target"]), blank(design, COUNT)
    situations.states[:] = rng.uniform(5, 9, situations.states.shape)
    numbers, each = rng.normal(size=(COUNT, 1)), np.tile(design.vector, (COUNT, 1))

    def results():
        return np.column_stack(
            [
                policy.act(situations, design.vector, numbers),
                *OptimalValue(policy.qp)(situations, each),
                sensitivities(policy, design.vector, situations, numbers),
            ]
        )

    expected = results()
    monkeypatch.setattr(chunks, "_MOST_NUMBERS", 1)
    assert results() == pytest.approx(expected, abs=1e-8)
    (sizes,) = chunks.in_chunks(lambda part: ([len(each[part])],), COUNT, 1)
    assert sizes.tolist() == [16, 16, 8]
