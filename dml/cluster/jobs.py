"""Sends a `dml` command to a cluster through the Ray Jobs API."""

import argparse
import asyncio
import contextlib
import logging
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dml.cluster import guard
from dml.errors import InputError, Interrupted, TrainingError, cause_text
from dml.system import environment
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

_COMMANDS_THAT_TRAIN = ("train", "distil", "distill", "run")
_COMMANDS_WITH_A_PASS = ("audit", "embed", "predict")
_FLAGS_FOR_WORKERS = {"--workers", "--gpus-per-worker"}
# An experiment's id or a store's URI may mean something else on the cluster.
_PASSED_ON = ("MLFLOW_EXPERIMENT_NAME", "DML_UPLOAD_IMAGES", "NCCL_")
MAX_NODES = 10_000  # the most that Ray lists
SECONDS_TO_SAVE = 60  # after `ray job stop`, in place of Ray's three


def submit(address: str, arguments: list[str], working_dir: str | None, wait: bool) -> int:
    """Runs a `dml` command as a Ray job.

    Args:
        address: The address of the cluster's dashboard.
        arguments: The command and its arguments, as in `["train", "--out", "/runs/a"]`.
        working_dir: A folder to upload and run the job in. Without one, only recipes are uploaded.
        wait: Whether to stream the job's log until it ends. Otherwise its id is printed.

    Returns:
        The job's exit status, or 0 without waiting.
    """
    flags = {argument.split("=")[0] for argument in arguments}
    if arguments[0] in _COMMANDS_THAT_TRAIN and "--out" not in flags:
        raise InputError(
            "A job needs a durable --out: a folder that every node has, or s3://BUCKET/PATH."
        )
    if working_dir and not Path(working_dir).is_dir():
        raise InputError(f"--working-dir {working_dir} is not a folder.")
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE)}
    variables |= {name: os.environ[name] for name in os.environ if name.startswith(_PASSED_ON)}
    # Ray logs the command, and the URI may hold a password.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--tracking-uri")
    tracking, arguments = parser.parse_known_args(arguments)
    if tracking.tracking_uri:
        variables["MLFLOW_TRACKING_URI"] = tracking.tracking_uri
    with environment.restoring("RAY_"):
        os.environ.update(guard.NO_CALLS_HOME)
        os.environ.pop("RAY_ADDRESS", None)  # Ray would prefer it to the address that it is given
        client = _connect(address)
        trains = arguments[0] in _COMMANDS_THAT_TRAIN or arguments[:2] == ["compat", "train"]
        runs_in_place = (
            trains or arguments[0] in _COMMANDS_WITH_A_PASS
        ) and not flags & _FLAGS_FOR_WORKERS
        gpus = int(runs_in_place and only_workers_have_gpus(_live_nodes(client)))
        if gpus:
            logger.info("The cluster's head has no GPU, so the job runs on a node that has one.")
        job_id = _start(client, arguments, working_dir, variables, gpus)
        if not wait:
            print(job_id)
            return 0
        logger.info(f"Submitted job {job_id}.")
        try:
            return _follow(client, job_id)
        except KeyboardInterrupt:
            command = f"ray job stop --address {address} {job_id}"
            message = f"The job goes on. To save and stop it: {command}"
            raise Interrupted(message, signal.SIGINT) from None


def _connect(address: str) -> Any:
    """Returns a `JobSubmissionClient` for the dashboard at `address`."""
    url = urlsplit(address if "://" in address else f"http://{address}")
    cure = "Give the address of its dashboard, as in http://HOST:8265."
    default_port = {"http": 80, "https": 443}.get(url.scheme)
    has_port = url.netloc.rpartition(":")[2].isdecimal()
    host_and_port = url.netloc if has_port else f"{url.netloc}:{default_port}"
    if not default_port or not guard.reachable(host_and_port):
        raise InputError(f"No Ray cluster answers at {address}. {cure}")
    from ray.job_submission import JobSubmissionClient

    try:
        return JobSubmissionClient(url.geturl())
    except Exception as error:
        failure = InputError(f"{address} is not Ray's Jobs API. {cure}")
        raise guard.refused_token(error, address) or failure from error


def only_workers_have_gpus(nodes: list[Any]) -> bool:
    """Returns whether a job should ask for a GPU, since Ray would else run it on the head."""
    with_gpus = [node for node in nodes if node.resources_total.get("GPU")]
    return bool(with_gpus) and not any(node.is_head_node for node in with_gpus)


def _live_nodes(client: Any) -> list[Any]:
    from ray.util.state import list_nodes

    alive = [("state", "=", "ALIVE")]
    try:
        return list_nodes(client.get_address(), alive, MAX_NODES, raise_on_missing_output=False)
    except Exception as error:  # a proxy may pass on only the Jobs API
        logger.warning(
            f"Ray did not list its nodes ({cause_text(error)}), so the job runs on the head. "
            "If only other nodes have GPUs, add --workers 1."
        )
        return []


def _start(
    client: Any, arguments: list[str], working_dir: str | None, variables: dict[str, str], gpus: int
) -> str:
    """Uploads the job's files, submits it with these variables and GPUs, and returns its id."""
    with scratch_folder() as upload, _warnings_only():  # Ray narrates its uploads
        if not working_dir:
            arguments = [_upload_if_recipe(argument, upload) for argument in arguments]
        try:
            return client.submit_job(
                entrypoint=shlex.join(["dml", *arguments]),
                entrypoint_num_gpus=gpus or None,
                runtime_env={"working_dir": working_dir or str(upload), "env_vars": variables},
            )
        except Exception as error:
            raise InputError(f"Ray did not take the job: {cause_text(error)}.") from error


@contextlib.contextmanager
def _warnings_only() -> Iterator[None]:
    """Hides every log message below a warning, for a while."""
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.INFO))
    try:
        yield
    finally:
        logging.disable(disabled_level)


def _upload_if_recipe(argument: str, upload: Path) -> str:
    """Copies a recipe on this machine into `upload`. Returns the argument as the job needs it."""
    path = Path(argument)
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return argument
    shutil.copyfile(path, upload / path.name)
    return path.name


def _follow(client: Any, job_id: str) -> int:
    """Copies the job's log to stdout until the job ends, and returns a shell's exit status."""

    async def stream() -> None:
        async for lines in client.tail_job_logs(job_id):
            sys.stdout.write(lines)
            sys.stdout.flush()

    try:
        asyncio.run(stream())
        while not (info := client.get_job_info(job_id)).status.is_terminal():
            time.sleep(1)
    except Exception as error:
        raise TrainingError(
            f"Lost touch with job {job_id}, which may go on: {cause_text(error)}."
        ) from error
    if info.status == "SUCCEEDED":
        return 0
    if info.status == "STOPPED":
        return 128 + signal.SIGTERM
    if info.driver_exit_code is None:  # it never ran, so its log is empty
        logger.info(str(info.message))
    status = info.driver_exit_code or 1
    return status if status > 0 else 128 - status  # a negative status is the number of a signal
