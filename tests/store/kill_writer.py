"""Usage: kill_writer.py BUNDLE TEMPLATE OUTPUT.

For N = 1, 2, ..., copy TEMPLATE to OUTPUT/N, and write the files of BUNDLE to OUTPUT/N/bundle in
a process that gets SIGKILL before its Nth change to the file system. Stop once a write finishes.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from iac_control.store.folders import write_folder

CHANGE_EVENTS = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def kill_before_change(change_number):
    counter = itertools.count(1)

    def count_change(event, _):
        if event in CHANGE_EVENTS and next(counter) == change_number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_change)


if __name__ == "__main__":
    bundle, template, output = map(Path, sys.argv[1:])
    files = {path.name: path.read_bytes() for path in bundle.iterdir()}
    for number in itertools.count(1):
        directory = shutil.copytree(template, output / str(number))
        if not (pid := os.fork()):
            kill_before_change(number)
            write_folder(directory / "bundle", files, "manifest.json")
            os._exit(0)
        if (exit_code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != -signal.SIGKILL:
            sys.exit(exit_code)
