"""Where a run executes and is recorded, and what its user allows. None of it is in its recipe."""

import logging
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from dml.cluster import guard
from dml.cluster.messages import Workers
from dml.config.options import Options
from dml.errors import InputError
from dml.launch.folder import check_usable
from dml.plan import Plan
from dml.runs.folder import RunFolder, sqlite_uri
from dml.runs.storage import storage_path
from dml.runs.summary import FolderSummary
from dml.system import hardware
from dml.system.paths import require_utf8
from dml.tracking import store
from dml.training.devices.towers import check_split

logger = logging.getLogger(__name__)

_JOB_FOLDERS = "runtime_resources"  # where Ray unpacks a job's working folder, for a while


class Setup(Options):
    """Where a run executes and is recorded. The fields are the flags of the same names."""

    tracking_uri: str | None = None
    workers: PositiveInt | None = None
    gpus_per_worker: NonNegativeInt | None = None
    address: str | None = None
    allow_code: bool = False
    accept_changed_data: bool = False

    def check(self, out: object) -> None:
        """Refuses what is known to be wrong before anything is read or written."""
        store.choose(self.tracking_uri)
        if "://" not in str(out):
            require_utf8(folder := Path(str(out or ".")).absolute())
            if _temporary(folder):
                raise InputError(
                    "This Ray job's working folder is temporary. Give a durable --out: "
                    "a folder that every node has, or s3://BUCKET/PATH."
                )
            if out:  # before a lock file is put into it
                check_usable(run := RunFolder(storage_path(str(out))))
                if run.summary_file.exists():
                    run.summary()
        if (workers := self.ray_workers()) and workers.address:
            guard.check_address(workers.address)

    def check_batch(self, plan: Plan) -> None:
        """Refuses a batch that the towers, as far as they are known, cannot share evenly."""
        check_split(plan, (self.workers or 1) * (self.gpus_per_worker or 1))

    def store(self, out: object, summary: FolderSummary | None = None) -> str:
        """Returns the MLflow store. In a Ray job's temporary folder, the default is by `out`."""
        if reason := store.distrust(self.tracking_uri, summary):
            logger.info(f"{out} goes on without tracking, since {reason}")
        if not _temporary(Path()):
            return store.choose(self.tracking_uri, summary)
        beside = sqlite_uri(Path(str(out)).with_name("mlflow.db"))
        return store.choose(self.tracking_uri, summary, store.OFF if "://" in str(out) else beside)

    def describe_devices(self) -> str:
        """Returns what the run will compute on, in words."""
        return str(self.ray_workers() or hardware.describe_devices(self.gpus_per_worker))

    @property
    def gpus_here(self) -> int | None:
        """The GPUs that this process may use, or None for all. Workers may be elsewhere."""
        return None if self.workers and self.gpus_per_worker else self.gpus_per_worker

    def ray_workers(self) -> Workers | None:
        """Returns the Ray workers to train on, or None to train in this process."""
        workers = Workers.asked_for(self.workers, self.gpus_per_worker, self.address)
        return workers if workers.count > 1 or workers.address else None


def _temporary(folder: Path) -> bool:
    return _JOB_FOLDERS in folder.absolute().parts
