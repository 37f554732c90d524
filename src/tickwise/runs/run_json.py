"""The schema of `run.json`, for its writer and all its readers. Fields with a default came later."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from tickwise.errors import InputError
from tickwise.runtime.ledger import Written
from tickwise.sonata.config import DtypeName
from tickwise.sonata.text_files import read_json

RECORD_NAME = "run.json"
# What the HDF5 files beside it call their formats.
DETAILS_FORMAT, V1_SUMMARY_FORMAT = "tickwise run details", "tickwise v1 summary"
FORMAT_VERSION: Literal[1] = 1


class _RecordPart(BaseModel):
    """Paths of outputs count from the folder of run.json."""

    model_config = ConfigDict(defer_build=True)


class SimulationRecord(_RecordPart):
    name: str
    n_ticks: PositiveInt
    batch_size: PositiveInt
    first_trial: NonNegativeInt
    digest: str
    # The spikes in one format, by trial and then by run, and the reports that hold the first trial.
    spike_files: list[str]
    report_files: list[str]


class PluginRecord(_RecordPart):
    """It says what ran. Nothing is ever run because it stands here."""

    name: str
    path: Path
    sha256: str


class TrainingRecord(_RecordPart):
    trained: list[str]
    weights_digest: str
    n_updates: NonNegativeInt
    resumed_after: NonNegativeInt
    validation_losses: list[float]
    best_epoch: int | None
    checkpoint: str
    # The weights that `epoch_store_weights` asks for, the best epoch's, and those that the inference ran on.
    weights_folder: str | None
    best_weights_folder: str | None = None
    inference_weights_folder: str | None = None


class RunRecord(_RecordPart):
    format_version: Literal[1]
    versions: dict[str, str]
    config: Path
    simulator: str
    seed: NonNegativeInt
    dtype: DtypeName
    engine: str
    ranks: PositiveInt
    threads: PositiveInt
    route: str
    dt_ms: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    populations: dict[str, PositiveInt]
    # Of the first simulation or, if there is none, of training's first condition.
    n_ticks: PositiveInt
    batch_size: PositiveInt
    spike_time: Literal["tick_start", "tick_end"]
    n_spikes: NonNegativeInt
    digest: str
    seconds: dict[str, NonNegativeFloat | list[NonNegativeFloat]]
    simulations: list[SimulationRecord]
    files: list[str]
    notes: list[str]
    plugins: list[PluginRecord] | None = None
    losses: list[float] | None = None
    training: TrainingRecord | None = None
    # What a later run may replace here, the files of other configs included. Training keeps its own list.
    written: dict[str, Written] | None = None

    @property
    def longest_ticks(self) -> int | None:
        return max((simulation.n_ticks for simulation in self.simulations), default=None)


def write_record(path: Path, record: RunRecord) -> None:
    content = {key: value for key, value in record.model_dump().items() if value is not None}
    path.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8", newline="")


def read_record(path: Path) -> RunRecord | None:
    """Return None for a run.json of another program."""
    content = read_json(path, raw_names=True)
    if not isinstance(content.get("versions"), dict) or "tickwise" not in content["versions"]:
        return None
    try:
        return RunRecord.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        fault = "is missing" if problem["type"] == "missing" else f"cannot be {problem['input']!r:.60}"
        raise InputError(
            f"{path}: {'.'.join(map(str, problem['loc']))} {fault}; if a later Tickwise wrote it, upgrade, "
            "or else run the config again into a new folder"
        ) from None


def earlier_record(folder: Path) -> RunRecord | None:
    """Return the record of the last run into a folder, if it has a sound one of Tickwise's."""
    try:
        return read_record(folder / RECORD_NAME) if (folder / RECORD_NAME).is_file() else None
    except InputError:
        return None
