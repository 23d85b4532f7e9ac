"""`dml train`, whose flags are laid over a recipe."""

from dataclasses import dataclass
from typing import Annotated

import typer

from dml.cli.shared import Count, DataFlags, DryRun, Out, Settings, SetupFlags, Text, option, switch
from dml.system import clock


@dataclass
class RecipeFlags:
    """The flags that set a recipe's key, which is their namesake or is in `config.overrides`."""

    nets: Annotated[Text, option("The peers, as in resnet,inception. See dml nets.", "A,B")] = None
    data: Annotated[
        Text,
        option(
            "Class folders, a .csv or list of images, a .zip or .tar, Parquet, a .npz, TFRecords, "
            "Market-1501, or flowers, mnist, fashion-mnist, cifar10 or cifar100. See dml data. "
            "Default: scikit-learn's digits.",
            "SRC",
        ),
    ] = None
    init: Annotated[
        Text,
        option("The nets' first weights. Default: pretrained on photos.", "pretrained|random"),
    ] = None
    epochs: Annotated[
        Count,
        option(
            "Passes over the training images. Default: 5 to 60, by the nets and the data.",
            "N",
        ),
    ] = None
    steps: Annotated[Count, option("Batches to train on, in place of --epochs.", "N")] = None
    time: Annotated[Text, option("A time budget, in place of --epochs.", "10m")] = None
    batch_size: Annotated[Count, option("Images in a step, in all. Default: 64.", "B")] = None
    image_size: Annotated[
        Text,
        option(
            "Default: 96 to 224 for photos, by their number. Else the images' own, up to 224.",
            "28|HxW",
        ),
    ] = None
    augment: Annotated[Text, option("none, shift, photo, natural or strong.", "PRESET")] = None
    baseline: Annotated[
        bool | None, switch("Also train each peer alone, and show the gain.", "--baseline")
    ] = None
    baseline_time: Annotated[
        bool | None,
        switch(
            "As --baseline, and also train a net alone for as long as the whole cohort took.",
            "--baseline-time",
        ),
    ] = None
    teacher: Annotated[
        list[str] | None,
        option(
            "A frozen model to learn from: a run, hf://OWNER/MODEL, a Keras, ONNX or TFLite file, "
            "or a .npz of outputs. May be repeated.",
            "MODEL",
        ),
    ] = None
    teacher_views: Annotated[
        Count,
        option(
            "Run each teacher once on K views of each image, and store its outputs. 0 runs it on "
            "every batch. Default: 0 for runs and Keras models, and else 1.",
            "K",
        ),
    ] = None
    loss: Annotated[
        Text, option("Against the labels: softmax, cosine, am, triplet, center and more.", "A,B")
    ] = None
    balance: Annotated[
        bool | None,
        switch(
            "Make every class count equally. Default: if the classes are imbalanced.",
            "--balance/--no-balance",
        ),
    ] = None
    class_weights: Annotated[
        Text, option("Make each class count equally, however few its images.", "balanced")
    ] = None
    transfer: Annotated[
        Text,
        option(
            "From teachers, or else between peers: kl, dkd, dist, rkd, embedding, hint, attention, "
            "crd, review_kd, distances, codistil. Between peers, kl is the paper's method.",
            "A,B",
        ),
    ] = None
    checkpoint_every: Annotated[Count, option("Default: each epoch.", "STEPS")] = None


def train(
    recipe: Annotated[Text, typer.Argument(metavar="[RECIPE.yaml]", show_default=False)] = None,
    *,
    recipe_flags: RecipeFlags,
    data_flags: DataFlags,
    repeats: Annotated[
        Count, option("Train with N seeds, and show the mean gain with its interval.", "N")
    ] = None,
    out: Out = None,
    dry_run: DryRun = False,
    settings: Settings = None,
    setup_flags: SetupFlags,
) -> None:
    """Train a cohort of networks, or resume one.

    Flags override the recipe, and --set overrides both.
    """
    began = clock.now()
    from dml import launch, pipeline
    from dml.config import recipe as recipes
    from dml.pipeline.repeats import repeated_configs
    from dml.report.progress import ProgressDisplay
    from dml.report.tables import print_results

    setup = setup_flags.setup()
    raw = recipes.read(recipe, setup.allow_code) if recipe else {}
    config = recipes.make_config(raw, vars(recipe_flags) | vars(data_flags), settings or ())
    if dry_run:
        first = config if repeats is None else repeated_configs(config, repeats)[0]
        print(launch.dry_run(first, out if repeats is None else None, setup))
        return
    with ProgressDisplay() as display:
        run = pipeline.train(config, repeats, out, setup, display, began)
    print_results(run)
