"""`dml distil`: from a folder of photos to a small model and the evidence for it."""

from typing import Annotated

from dml.cli.shared import (
    DataFlags,
    DryRun,
    MaxRam,
    Out,
    Settings,
    SetupFlags,
    Text,
    option,
    switch,
)
from dml.errors import DeliveredEarly
from dml.system import clock


def distil(
    data_flags: DataFlags,
    data: Annotated[Text, option("The labelled images, as for dml train.", "SRC")] = None,
    classes: Annotated[
        Text,
        option(
            "Names of the classes, or a file with a name and a description on each line. With "
            "--unlabelled, they need no --data.",
            "A,B",
        ),
    ] = None,
    about: Annotated[
        Text, option('What the pictures are, such as "satellite photos".', "TEXT")
    ] = None,
    max_size: Annotated[
        Text, option("Of model.tflite. Default: 1MB, unless there is a --max-latency.", "1MB")
    ] = None,
    max_latency: Annotated[Text, option("For one image, on one core here.", "5ms")] = None,
    max_ram: MaxRam = None,
    target: Annotated[
        Text,
        option(
            "integer: runs nearly anywhere (the default). phone: may be a larger, hybrid net. "
            "micro: for TensorFlow Lite Micro, with C sources.",
            "TARGET",
        ),
    ] = None,
    time: Annotated[Text, option("For the whole command, from 90s. Default: 10m.", "10m")] = None,
    teacher: Annotated[
        list[str] | None,
        option(
            "Any teacher of dml train, or none. May be repeated. Default: DINOv2-small and "
            "MobileNetV3-large.",
            "MODEL",
        ),
    ] = None,
    from_run: Annotated[
        Text,
        option("An earlier result to go on from, with new photos or classes.", "RUN", "--from"),
    ] = None,
    nets: Annotated[Text, option("The students. Default: the best that fits.", "A,B")] = None,
    no_pretrained: Annotated[
        bool, switch("Start the students from random weights.", "--no-pretrained")
    ] = False,
    out: Out = None,
    dry_run: DryRun = False,
    settings: Settings = None,
    *,
    setup_flags: SetupFlags,
) -> None:
    """Make the best small model for your images, from a cohort of pretrained teachers.

    It writes model.tflite (int8), model.onnx and report.html, and shows the gain over the same net
    trained alone. Ctrl-C delivers the best model so far, and the same command with more --time goes
    on from there. dml distill is the same command.
    """
    began = clock.now()
    from dml import distiller
    from dml.config.overrides import parse_setting
    from dml.report.delivery import print_delivery
    from dml.report.progress import ProgressDisplay
    from dml.report.tables import print_places
    from dml.runs.folder import RunFolder
    from dml.runs.storage import storage_path
    from dml.runs.summary import PipelineSummary

    def print_result(pipeline: RunFolder) -> None:
        if isinstance(summary := pipeline.summary(), PipelineSummary) and summary.result:
            print_delivery(summary.result, pipeline)
        else:  # its pipeline was edited, and delivers nothing
            print_places(pipeline)

    request = distiller.Request.of(
        data=data,
        classes=classes,
        about=about,
        **vars(data_flags),
        max_size=max_size,
        max_latency=max_latency,
        max_ram=max_ram,
        target=target,
        time=time,
        teacher=teacher,
        from_run=from_run,
        nets=nets,
        pretrained=not no_pretrained,
        settings=dict(map(parse_setting, settings or [])),
    )
    setup = setup_flags.setup()
    if dry_run:
        print(distiller.dry_run(request, out, setup, began))
        return
    try:
        with ProgressDisplay() as display:
            pipeline = distiller.distil(request, out, setup, display, began)
    except DeliveredEarly as early:
        print_result(RunFolder(storage_path(early.folder)))
        raise
    print_result(pipeline)
