"""Write schemas/ from the pydantic models. A test fails if the two differ."""

from pathlib import Path

from iac_control.runtime.loop.schemas import MODELS
from iac_control.store.schemas import schema_files

for name, text in (schema_files() | schema_files(MODELS)).items():
    (Path(__file__).parents[1] / "schemas" / name).write_text(text, encoding="utf-8")
