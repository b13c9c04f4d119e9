import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import cont2discrete

from iac_control import Controller, InputError
from iac_control.model.estimator import plant_model
from iac_control.model.fitting import fit_plant
from iac_control.model.linear import usual_situation
from iac_control.model.parameters import Ensemble
from iac_control.model.responses import step_responses
from iac_control.plant.design import Design
from iac_control.plant.spec import Plant


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_derivatives_of_several_states_are_discretised_together(make_plant, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(3, 3)) * (rng.random((3, 3)) < 0.7), rng.normal(size=(3, 2))
    plant = make_plant(
        {
            "y": {
                "derivative": "A[0, 0] * y + A[0, 1:] @ z + B[0, 0] * u + B[0, 1] * w",
                "per": "1min",
            },
            "z": {
                "derivative": "60 * (A[1:, 0] * y + A[1:, 1:] @ z + B[1:, 0] * u + B[1:, 1] * w)",
                "per": "1h",
            },
        },
        sample_time="30s",
        states={"y": {}, "z": {"size": 2}},
        signals={"w": {}},
        constants={"A": a.tolist(), "B": b.tolist()},
    )
    design, (x, held) = Design.initial(plant), np.split(rng.normal(size=5), [3])
    now = usual_situation(design, 1)
    now.states[:], now.moves[:], now.signals[:] = x, *held
    sampled_a, sampled_b, *_ = cont2discrete((a, b, np.eye(3), np.zeros((3, 2))), 0.5)
    following = plant_model(design)(now, design.vector[None])[0]
    np.testing.assert_allclose(following, sampled_a @ x + sampled_b @ held, atol=1e-9)


@settings(max_examples=20)
@given(st.lists(st.floats(0.5, 100), min_size=2, max_size=2), st.floats(0, 20))
def test_a_response_matches_its_continuous_curve_at_each_sample(make_plant, lags, wait):
    response = {"gain": [2, -3], "time_constant": lags, "dead_time": [wait, "4s"]}
    plant = make_plant(
        {"y": {"response": {"u": response}}},
        "square(y)",
        sample_time="2s",
        actions={"u": {"size": 2}},
    )
    design = Design.initial(Plant.parse(plant.model_dump(mode="json")))
    found = step_responses(design, Ensemble(design.vector[None]))
    for pair, gain, lag, delay in zip(found, [2, -3], lags, [wait, 4], strict=True):
        curve = gain * (1 - np.exp(-np.maximum(np.array(pair.times) - delay, 0) / lag))
        np.testing.assert_allclose(pair.values, curve, atol=1e-7)
        assert pair.gain == pytest.approx(gain)


@pytest.mark.parametrize(("offset_free", "low", "high"), [(None, 0, 1e-3), (False, 0.1, 10)])
def test_a_wrong_response_leaves_no_offset_by_default(
    make_plant, make_log, rng, steps, offset_free, low, high
):
    def following(y, u):
        return 20 + 0.8 * (y - 20) + 0.5 * u  # a gain of 2.5 and a time constant of 4.5

    u, y = steps(300), np.full(300, 20.0)
    for k in range(299):
        y[k + 1] = following(y[k], u[k])
    model = {"response": {"u": {"gain": 2, "time_constant": 5}}, "offset_free": offset_free}
    plant = make_plant({"y": model}, "square(y - 30) + square(u - prev(u))")
    design = fit_plant(plant, make_log(y, u), 2, rng).design
    assert design.models["y"][0].offset == pytest.approx(20 * (1 - np.exp(-0.2)), rel=0.02)
    controller, level = Controller(design, "piqp"), 20.0
    for _ in range(200):
        level = following(level, controller.step({"y": level}).actions["u"])
    assert low <= abs(level - 30) < high


def pair(**keys):
    return {"response": {"u": {"gain": 1, "time_constant": 5, **keys}}}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"derivative": "u - y"}, "`per`"),
        ({"derivative": "u * y", "per": 1}, "only be multiplied by numbers"),
        ({"derivative": "1000 * y + u", "per": 1}, "grows without bound"),
        ({"next": "y", "identify": ["u"]}, "give either"),
        ({"response": {}}, "is empty"),
        ({"response": {"uu": {"gain": 1, "time_constant": 1}}}, "Did you mean 'u'"),
        ({"response": {"y": {"gain": 1, "time_constant": 1}}}, "no gain from itself"),
        (pair(gain=[1, 2]), "`gain` has shape"),
        (pair(time_constant=-1), "not a duration"),
        (pair(dead_time="2h"), "dead time of u is 7,200 samples"),
        ({"identify": ["u"], "signs": {"u": 2}}, "not a sign"),
        ({"identify": [], "signs": {"u": 1}}, "`identify` lacks"),
    ],
)
def test_a_faulty_model_is_explained(make_plant, model, message):
    with pytest.raises(InputError, match=rf"dynamics\.y.*{message}"):
        make_plant({"y": model})
