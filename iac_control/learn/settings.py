"""How to train. The defaults are meant to work with no tuning."""

from typing import Annotated, Literal

from pydantic import Field

from iac_control.plant.fields import AnyCase, Table


class Settings(Table):
    method: Annotated[Literal["rp", "obac", "iac", "w-iac"], AnyCase] = "rp"
    """Relative pessimism, OBAC, iAC with no pessimism, or RP weighted along the horizon."""
    seed: int = Field(0, ge=0)
    iterations: int | None = Field(None, ge=0, le=1_000_000)
    """Gradient steps: 80, or 40 where each must follow a daily cycle. 0 only fits the model."""
    rollouts: int = Field(16, ge=2, le=4_096)
    """Replays in each gradient step."""
    lookahead: int = Field(12, ge=0, le=1_000)
    """Replayed steps before the critic takes over."""
    replay: bool = True
    """Without replay, only logged transitions are learned from: the model-free form."""
    learning_rate: float = Field(0.4, gt=0)
    """The first gradient step, in tenths of the actions' range."""
    beta: float | None = Field(None, gt=0)
    """RP's weight on the Bellman error; larger is less pessimistic. None chooses it."""
    cloning: float | None = Field(None, ge=0)
    """OBAC's pull towards logged actions where they look better. None chooses it."""
    expectile: float = Field(0.9, gt=0.5, lt=1)
    """How optimistic OBAC's value of the best logged behaviour is."""
    gate: bool = True
    """Without its gate, OBAC pulls towards the logged action in every state."""
    td_lambda: float = Field(0.3, ge=0, le=1)
    target_rate: float = Field(0.8, gt=0, le=1)
    """How quickly the target actor, whose value the critic learns, follows the actor."""
    warp: Annotated[Literal["affine", "network"], AnyCase] = "affine"
    """The rising function from the MPC's optimal value to the cost-to-go."""
    members: int = Field(8, ge=2, le=256)
    """Models in the bootstrap ensemble."""
