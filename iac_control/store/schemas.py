"""The JSON Schemas of the files that other programs read, generated from their models."""

import json
from collections.abc import Mapping

from pydantic import BaseModel

from iac_control.plant.fields import Table
from iac_control.plant.spec import Plant
from iac_control.store.bundle import Manifest
from iac_control.store.design_files import ParameterFile, PlantFile

MODELS: dict[str, type[Table]] = {
    "plant-file": Plant,
    "plant": PlantFile,
    "parameters": ParameterFile,
    "manifest": Manifest,
}


def schema_files(models: Mapping[str, type[BaseModel]] = MODELS) -> dict[str, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | model.model_json_schema(), indent=1) + "\n"
        for name, model in models.items()
    }
