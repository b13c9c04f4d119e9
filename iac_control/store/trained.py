"""Reading a folder that may be either a run or a bundle, and enforcing its verdict."""

from os import PathLike
from pathlib import Path

from iac_control.errors import InputError
from iac_control.store.bundle import MANIFEST, Bundle, Manifest, read_bundle
from iac_control.store.folders import list_owned_names, locate_file, parse_json, read_file
from iac_control.store.run import RUN, Run, RunFile, read_run
from iac_control.store.verdict import Decision, Verdict


def read_trained(path: str | PathLike[str]) -> Run | Bundle:
    if locate_file(Path(path) / MANIFEST).exists():
        return read_bundle(path)
    if locate_file(Path(path) / RUN).exists():
        return read_run(path)
    raise InputError(f"{path}: this is neither a run nor a bundle. Check the path.")


def read_owner_verdict(file: Path) -> Verdict | None:
    """Return the verdict of the run or bundle that `file` is part of, or None for a lone file."""
    resolved = file.resolve()
    for marker in (MANIFEST, RUN):
        if resolved.name in list_owned_names(resolved.parent, marker):
            path, remedy = resolved.with_name(marker), "Copy the run or the bundle again."
            content = read_file(path, remedy)
            if marker == MANIFEST:
                return parse_json(Manifest, content, path, remedy).verdict
            return parse_json(RunFile, content, path, remedy).verdict
    return None


def check_verdict(path: Path, verdict: Verdict | None) -> None:
    """Raise `InputError` if `verdict`, which is that of `path`, is "do not deploy"."""
    if verdict is not None and verdict.decision == Decision.DO_NOT_DEPLOY:
        sentences = [f'its verdict is "{verdict.decision}".', *verdict.reasons]
        raise InputError(
            f"{path}: {' '.join(sentences)} To load it nevertheless, pass override_verdict=True."
        )
