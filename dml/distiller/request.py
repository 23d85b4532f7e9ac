"""What the user asks of `dml distil`."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt

from dml.config import MAX_PEERS, Config, Data, overrides
from dml.config.quantities import Seconds
from dml.config.schema import split_commas
from dml.data.sources.layouts import locate
from dml.distiller import class_names
from dml.errors import InputError
from dml.export.limits import INTEGER, PHONE, Limits
from dml.nets import FAMILIES, find
from dml.system.paths import require_utf8
from dml.teachers.sources.backbone import DEFAULT_BACKBONE, SECOND_BACKBONE

DEFAULT_MAX_SIZE = 1e6  # where there is no limit at all
NO_TEACHER = "none"
SOURCES = ("data", "test_data", "unlabelled")

# The plan is measured for these, so they have flags of their own.
_FLAG_OF_KEY = {
    "data": "--data",
    "data.source": "--data",
    "data.test": "--test-data",
    "data.unlabelled": "--unlabelled",
    "classes": "--classes",
    "about": "--about",
    "seed": "--seed",
    "time": "--time",
    "peers": "--nets",
    "nets": "--nets",
    "teachers": "--teacher",
    "teacher": "--teacher",
    "from": "--from",
    "max_size": "--max-size",
    "max_latency": "--max-latency",
    "max_ram": "--max-ram",
    "target": "--target",
}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


class Request(Limits):
    """The options of `dml distil`, by the names of its flags.

    Attributes:
        classes: The names of `--classes`, each with its description, which may be empty.
        from_run: The MODEL of `--from`.
        settings: The values of `--set` by their dotted keys, with `--group` as `data.group`.
    """

    data: str | None = None
    classes: dict[str, str] | None = None
    about: str | None = None
    unlabelled: str | None = None
    test_data: str | None = None
    time: Seconds | None = None
    teacher: Annotated[list[str], BeforeValidator(_as_list), Field(max_length=MAX_PEERS)] = []
    from_run: str | None = None
    nets: Annotated[list[str], BeforeValidator(split_commas), Field(max_length=MAX_PEERS)] = []
    seed: NonNegativeInt = 0
    pretrained: bool = True
    settings: dict[str, Any] = {}

    @classmethod
    def of(cls, group: str | None = None, task: str | None = None, **options: Any) -> Self:
        """Checks the options that are not None, and makes the paths to the images absolute."""
        if options.get("classes") is not None:
            options["classes"] = class_names.read(options["classes"])
        request = cls.parse({name: value for name, value in options.items() if value is not None})
        if not request.data:
            request._require_enough_without_labels(task)
        for key in request.settings:
            if flag := _FLAG_OF_KEY.get(key):
                raise InputError(f"dml distil takes {key} as {flag}, and not from --set.")
        flags = {"data.group": group, "data.task": task}
        settings = {key: value for key, value in flags.items() if value} | request.settings
        sources = {name: getattr(request, name) for name in SOURCES}
        paths = {name: locate(source).source for name, source in sources.items() if source}
        for path in paths.values():
            require_utf8(path)
        if len(request.teacher) > 1 and NO_TEACHER in map(str.lower, request.teacher):
            raise InputError("Give --teacher none, or teachers, but not both.")
        named = dict.fromkeys(request.teacher)
        teachers = [
            str(Path(x).absolute()) if Path(x).exists() and request.teachers else x for x in named
        ]
        return request.model_copy(update=paths | {"settings": settings, "teacher": teachers})

    def _require_enough_without_labels(self, task: str | None) -> None:
        if self.classes is None or not self.unlabelled:
            raise InputError("Give --data, or the names of the --classes and --unlabelled images.")
        if len(self.classes) < 2:
            raise InputError(
                "--classes needs two names or more, as in cat,dog. To find one thing, name what "
                "the other images show too."
            )
        if "multilabel" in (task, self.settings.get("data.task")):
            raise InputError("Names alone give each image one class. Start with dml label.")

    @property
    def has_names(self) -> bool:
        """Whether an image-text model is to read the names of the classes."""
        return bool(self.classes or self.about)

    @property
    def data_block(self) -> Data:
        """The `data` block that the flags and the settings make."""
        sources = {"test": self.test_data, "unlabelled": self.unlabelled}
        raw: dict[str, Any] = {"data": sources | {"source": self.data or self.unlabelled}}
        for key, value in self.settings.items():
            if key.startswith("data."):
                raw = overrides.assign(raw, key, value)
        return Config.parse(raw).data

    @property
    def split_seed(self) -> int:
        own = self.data_block.seed
        return self.seed if own is None else own

    @property
    def limits(self) -> Limits:
        """The limits that the file must keep to, with its target.

        That is `integer`, unless the user has named another, or a net that may need a hybrid file.
        """
        max_size = self.max_size or (None if self.max_latency else DEFAULT_MAX_SIZE)
        named = (find(net) for net in self.nets if net.lower() not in FAMILIES)
        default = INTEGER if all(net.int8 == "harmless" for net in named) else PHONE
        return Limits.model_construct(
            max_size=max_size,
            max_latency=self.max_latency,
            max_ram=self.max_ram,
            target=self.device or default,
        )

    @property
    def teachers(self) -> list[str]:
        """The MODEL of each teacher."""
        named = self.teacher or [DEFAULT_BACKBONE, SECOND_BACKBONE]
        return [model for model in named if model.lower() != NO_TEACHER]

    def differences_from(self, before: "Request") -> list[str]:
        """Returns a clause for each option that differed. The images may move, so theirs do not."""
        then, now = before._by_flag(), self._by_flag()
        changed = (flag for flag in then | now if then.get(flag) != now.get(flag))
        return [f"{flag} was {then.get(flag, 'not given')}" for flag in changed]

    def _by_flag(self) -> dict[str, str]:
        """Returns the text of each option that was given, by its flag."""
        options = self.model_dump(mode="json", exclude_none=True)
        flags = {f"--set {key}": json.dumps(v) for key, v in options.pop("settings").items()}
        if not options.pop("pretrained"):
            flags["--no-pretrained"] = "given"
        options |= {"from": options.pop("from_run", []), "teacher": " ".join(self.teacher) or []}
        return flags | {
            f"--{key.replace('_', '-')}": "given" if key in SOURCES else str(value)
            for key, value in options.items()
            if value != []
        }
