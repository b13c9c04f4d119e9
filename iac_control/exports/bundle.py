"""`export`: from a run to a bundle that has been checked against it."""

from collections.abc import Callable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

import numpy as np

from iac_control.exports import checks
from iac_control.exports.critic_export import CRITIC_LIMIT, export_critic
from iac_control.exports.model_source import model_source
from iac_control.exports.parameter_formats import parameter_formats
from iac_control.exports.solver_files import solver_files
from iac_control.learn.training import one_thread
from iac_control.plant.inputs import from_named, named
from iac_control.plant.lowering import lower
from iac_control.runtime.pyomo_parts import Parts
from iac_control.store.bundle import CRITIC, MANIFEST, MODEL, Bundle, Check, Manifest, Vectors
from iac_control.store.design_files import design_files, parameter_file
from iac_control.store.folders import as_json, check_target, checksum, write_folder
from iac_control.store.run import REPORT, Run, read_run, versions

_TEST_VECTORS = 4


def export(
    run: str | PathLike[str] | Run,
    out: str | PathLike[str],
    *,
    progress: Callable[[str, float], None] | None = None,
) -> Bundle:
    """Write the bundle of `run` to `out`. If the MPC fails a check, raise and write nothing.

    `progress` is called with the current stage and the fraction of the export that is done.
    """
    report = progress or (lambda *_: None)
    run, folder = run if isinstance(run, Run) else read_run(run), Path(out)
    check_target(folder, MANIFEST)
    design, files = run.design, design_files(run.design)
    with one_thread():
        report("Solving the trained MPC", 0.0)
        situations = from_named(design, run.samples.inputs)
        actions = checks.trained_actions(design, situations)
        solved = np.isfinite(actions).all(axis=1)
        solvable, actions = situations[solved], actions[solved]

        parts = Parts(design, lower(design))
        files[MODEL] = (source := model_source(parts)).encode()
        results = {
            "controller": checks.check_controller(
                design,
                solvable,
                actions,
                lambda fraction: report("Checking the controller", 0.1 + 0.3 * fraction),
            )
        }
        report(f"Checking {MODEL}", 0.4)
        results[MODEL] = checks.check_source(source, parts, solvable, actions)
        critic = export_critic(run, report)

    report("Writing the bundle", 0.95)
    files |= {CRITIC: critic.model} if critic.model else {}
    if (accuracy := critic.accuracy) and not accuracy.distilled:
        error = accuracy.max_error / accuracy.value_range
        results[CRITIC] = Check(error=error, limit=CRITIC_LIMIT, samples=accuracy.sample_count)
    picked = np.linspace(0, len(actions) - 1, _TEST_VECTORS).astype(int)
    inputs = {name: rows.tolist() for name, rows in named(design, solvable[picked]).items()}
    files |= parameter_formats(parameter_file(design))
    files |= solver_files(design, solvable[picked[:1]])
    files |= {REPORT: run.report} if run.report else {}
    manifest = Manifest(
        format=1,
        plant=design.plant.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions("pyomo", "daqp", "piqp", "onnx", "onnxruntime"),
        checksums={name: checksum(content) for name, content in files.items()},
        provenance=run.record.provenance,
        verdict=run.verdict,
        checks=results,
        critic=critic.ports,
        critic_accuracy=critic.accuracy,
        critic_note=critic.note,
        drift=run.record.drift,
        test_vectors=Vectors(inputs=inputs, actions=actions[picked].tolist()),
    )
    write_folder(folder, files | {MANIFEST: as_json(manifest)}, marker=MANIFEST)
    return Bundle(folder, manifest, design, files)
