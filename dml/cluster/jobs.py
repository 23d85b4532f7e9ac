"""Send a `dml` command to a cluster through the Ray Jobs API."""

import argparse
import asyncio
import logging
import os
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dml.cluster import guard
from dml.cluster.training import reachable
from dml.errors import InputError, Interrupted, TrainingError

logger = logging.getLogger(__name__)

_WRITE_RUNS = ("train", "run")
SECONDS_TO_SAVE = 60  # after `ray job stop`, in place of Ray's three


def submit(address: str, arguments: list[str], working_dir: str | None, wait: bool) -> int:
    """Returns the job's exit status, or 0 without waiting."""
    flags = {argument.split("=")[0] for argument in arguments}
    if arguments[0] in _WRITE_RUNS and "--out" not in flags:
        raise InputError(
            "A job needs a durable --out: a folder that every node has, or s3://BUCKET/PATH."
        )
    if working_dir and not Path(working_dir).is_dir():
        raise InputError(f"--working-dir {working_dir} is not a folder.")
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE)}
    # Ray logs the command, and the URI may hold a password.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--tracking-uri")
    tracking, arguments = parser.parse_known_args(arguments)
    if tracking.tracking_uri:
        variables["MLFLOW_TRACKING_URI"] = tracking.tracking_uri
    client = _connect(address)
    with tempfile.TemporaryDirectory() as upload:
        if not working_dir:
            arguments = [_carried(argument, Path(upload)) for argument in arguments]
        environment = {"working_dir": working_dir or upload, "env_vars": variables}
        try:
            job = client.submit_job(
                entrypoint=shlex.join(["dml", *arguments]), runtime_env=environment
            )
        except Exception as error:
            raise InputError(f"Ray did not take the job: {error!s:.400}") from error
    if not wait:
        print(job)
        return 0
    logger.info(f"Submitted job {job}.")
    try:
        return _follow(client, job)
    except KeyboardInterrupt:
        stop = f"ray job stop --address {address} {job}"
        raise Interrupted(f"The job goes on. To save and stop it: {stop}", signal.SIGINT) from None


def _connect(address: str) -> Any:
    url = urlsplit(address if "://" in address else f"http://{address}")
    cure = "Give the address of its dashboard, as in http://HOST:8265."
    default_port = {"http": 80, "https": 443}.get(url.scheme)
    has_port = url.netloc.rpartition(":")[2].isdecimal()
    if not default_port or not reachable(
        url.netloc if has_port else f"{url.netloc}:{default_port}"
    ):
        raise InputError(f"No Ray cluster answers at {address}. {cure}")
    os.environ.update(guard.NO_CALLS_HOME)
    os.environ.pop("RAY_ADDRESS", None)  # Ray would prefer it to the address that it is given
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)  # Ray narrates its uploads
    try:
        client = JobSubmissionClient(url.geturl())
    except Exception as error:
        if "authenticat" in repr(error).lower():
            raise InputError(f"Ray at {address} refused us. {guard.TOKEN_CURE}") from error
        raise InputError(f"{address} is not Ray's Jobs API. {cure}") from error
    return client


def _carried(argument: str, upload: Path) -> str:
    """A recipe on this machine travels with the job."""
    path = Path(argument)
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return argument
    shutil.copyfile(path, upload / path.name)
    return path.name


def _follow(client: Any, job: str) -> int:
    async def stream() -> None:
        async for lines in client.tail_job_logs(job):
            sys.stdout.write(lines)
            sys.stdout.flush()

    try:
        asyncio.run(stream())
        while not (info := client.get_job_info(job)).status.is_terminal():
            time.sleep(1)
    except Exception as error:
        raise TrainingError(
            f"Lost touch with job {job}, which may go on: {error!s:.300}"
        ) from error
    if info.status == "SUCCEEDED":
        return 0
    if info.status == "STOPPED":
        return 128 + signal.SIGTERM
    if info.driver_exit_code is None:  # it never ran, so its log is empty
        logger.info(str(info.message))
    status = info.driver_exit_code or 1
    return status if status > 0 else 128 - status
