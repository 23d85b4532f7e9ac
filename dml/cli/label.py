"""`dml label`: a page that asks for the few labels that matter."""

import json
import os
import shlex
import sys
import threading
import webbrowser
from typing import TYPE_CHECKING, Annotated

import typer

from dml.cli.shared import Count, Json, Task, Text, option, switch
from dml.errors import InputError

if TYPE_CHECKING:
    from dml.labelling.session import Session

MAX_PICKS = 2000


def label(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="A folder of photos, or data that has labels.")
    ],
    out: Annotated[str, option("The table of labels. Default: labels.csv.", "FILE")] = "labels.csv",
    classes: Annotated[Text, option("Names to start with, as for dml distil.", "A,B")] = None,
    task: Task = None,
    no_labels: Annotated[
        bool, switch("Ignore the labels of DIR, such as the names of its folders.", "--no-labels")
    ] = False,
    pick: Annotated[
        Count, option("Print the next N images to label, and stop.", "N", min=1, max=MAX_PICKS)
    ] = None,
    as_json: Json = False,
    teacher: Annotated[
        list[str] | None,
        option("Gives features. May be repeated. Default: as dml distil.", "MODEL"),
    ] = None,
    port: Annotated[int, option("Default: any that is free.", "P", min=0, max=65535)] = 0,
) -> None:
    """Label the images that teach the most, on a page that shows the accuracy so far.

    Every answer is saved at once, and the same command goes on from there. dml distil --data reads
    the table, and takes the other photos as unlabelled.
    """
    from dml.config import Data
    from dml.distiller import class_names
    from dml.labelling import server
    from dml.labelling.session import Session
    from dml.labelling.source import find
    from dml.serving.server import listen, serve
    from dml.system import hardware
    from dml.teachers.sources import backbones
    from dml.training import devices

    if as_json and not pick:
        raise InputError("--json goes with --pick N.")
    names = list(class_names.read(classes or ()))
    found = find(source, out, Data.parse({"task": task}).task, no_labels, only_reads=bool(pick))
    devices.tune_cpu(hardware.cores())
    if pick:
        _print_picks(Session(found, backbones(teacher or []), names), pick, as_json)
        return
    with listen(server.HOST, port) as listener:
        session = Session(found, backbones(teacher or []), names)
        threading.Thread(target=session.read_all, daemon=True).start()
        address = f"http://{server.HOST}:{listener.getsockname()[1]}"
        print(f"Label the photos at {address}. Ctrl-C stops it.", file=sys.stderr)
        if sys.stderr.isatty() and _has_a_desktop():
            webbrowser.open(address)
        serve(server.create_app(session), listener)
    state = session.state()
    if found.file.path.exists():
        print(f"{out} has {state['labelled']:,} labels, of {state['photos']:,} photos.")
        if sum(bool(count) for _, count in state["classes"]) < 2 and not state["multilabel"]:
            print("A model needs two classes or more, so label some photos of another.")
        else:
            flag = " --task multilabel" if state["multilabel"] else ""
            print(f"Next: dml distil --data {shlex.quote(out)}{flag}")


def _has_a_desktop() -> bool:
    """Without one, a browser for the terminal would take it over."""
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))


def _print_picks(session: "Session", count: int, as_json: bool) -> None:
    session.read_all()
    if session.problem:
        raise InputError(session.problem)
    picks, has_lists = session.questions().picks(count), session.answers.file.has_lists
    if len(picks) < count:
        print(f"Only {len(picks):,} images are left to label.", file=sys.stderr)
    if not as_json:
        print(*(each.path for each in picks), sep="\n")
        return
    entries = [
        {
            "path": each.path,
            "suggested": each.suggested[0] if each.suggested and not has_lists else each.suggested,
            "confidence": each.confidence,
        }
        for each in picks
    ]
    print(json.dumps(entries, indent=2))
