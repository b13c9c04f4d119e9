"""d3rlpy's offline methods, with their default settings and scaled inputs."""

import sys

import d3rlpy
import numpy as np
import torch
from d3rlpy import preprocessing
from district_task import DistrictTask
from task import Task

# Two defaults would waste the budget: BEAR only imitates for its first 40,000 steps, and BCQ
# samples ten times as many actions as its paper.
CHANGES = {"BEAR": {"warmup_steps": 200}, "BCQ": {"n_action_samples": 10}}

task = DistrictTask() if sys.argv[2] == "citylearn" else Task()
torch.set_num_threads(1)
d3rlpy.seed(task.seed)
episodes = [
    d3rlpy.dataset.Episode(
        *(part.astype(np.float32) for part in (run.observations, run.actions, -run.costs)), False
    )
    for run in task.episodes
]
buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
config = getattr(d3rlpy.algos, f"{task.method.replace('+', 'Plus')}Config")(
    gamma=task.discount,
    observation_scaler=preprocessing.StandardObservationScaler(),
    action_scaler=preprocessing.MinMaxActionScaler(*task.limits),
    reward_scaler=preprocessing.StandardRewardScaler(),
    **CHANGES.get(task.method, {}),
)
learner = config.create()
learner.fit(buffer, 1, 1, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)


def learn() -> int:
    learner.update(buffer.sample_transition_batch(config.batch_size))
    return 1


task.run(learn, lambda observation: learner.predict(observation[None].astype(np.float32))[0])
