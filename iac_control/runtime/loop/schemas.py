"""The models behind the JSON Schemas of the loop's files."""

from pydantic import BaseModel

from iac_control.logs.journal_format import Cycle, Header
from iac_control.runtime.loop.io_file import IoFile

MODELS: dict[str, type[BaseModel]] = {
    "io-file": IoFile,
    "journal-header": Header,
    "journal-cycle": Cycle,
}
