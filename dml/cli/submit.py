"""`dml submit`: runs another dml command as a Ray job."""

from typing import Annotated

import typer

from dml.cli.shared import option


def submit(
    arguments: Annotated[list[str], typer.Argument(metavar="-- train ...", show_default=False)],
    address: Annotated[
        str, option("The cluster's dashboard, as in http://HOST:8265.", "URL", envvar="RAY_ADDRESS")
    ],
    no_wait: Annotated[bool, option("Print the job's id and leave.", None, "--no-wait")] = False,
    working_dir: Annotated[
        str | None, option("Upload this folder, and run the job in it.", "DIR")
    ] = None,
) -> None:
    """Run a dml command as a Ray job, stream its log and return its exit status.

    The cluster's token comes from RAY_AUTH_TOKEN or ~/.ray/auth_token.
    """
    from dml.cluster import jobs

    raise typer.Exit(jobs.submit(address, arguments, working_dir, wait=not no_wait))
