"""The rules by which a source is read, and how those of each earlier `data.version` differ.

A stored run goes on reading its source as it did when it began, since its fingerprint and splits
depend on that. This is the one place that knows which version had which rule.
"""

from dataclasses import dataclass, replace
from typing import Literal

TaskName = Literal["classify", "multilabel"]


@dataclass(frozen=True)
class Rules:
    """How a source is read. The defaults are those of a new run.

    Attributes:
        group: The heading of the group column, "none" for no groups, or None for the usual ones.
        task: Whether an image has one class or any number of labels, or None to go by the data.
        classes: Those of the model that the images will test, if there is one.
        searches_folders: Whether wrapper folders are looked into, and splits and manifests are
            found under other names than exactly `train`, `val` and `test`.
        compares_real_paths: Whether rows name one image if their paths lead to one file. Otherwise
            they must be written alike, and be of one split.
        reads_parquet: Whether Parquet files are a layout.
        knows_groups: Whether a column such as `patient` is told from the paths and the labels.
        finds_split_column: Whether a column of split names gives the splits under any heading.
        reads_edge_impulse: Whether Edge Impulse's exports are a layout.
        decodes_zip_names: Whether a zip's code page is found out. Otherwise it is taken for 437.
        undoes_uploads: Whether a file is found under the name that an upload or a URL gave it.
        merges_spellings: Whether a typed label's stray spellings are one class with it.
        skips_sheared: Whether a file that is longer than its header says is unreadable.
        knows_json_lists: Whether a list in JSON is several labels, and not one class's name.
        keeps_blank_rows: Whether Parquet's training rows with no label are unlabelled images.
        reads_label_tables: Whether a column `labelled_by` marks a table as one that dml wrote.
    """

    group: str | None = None
    task: TaskName | None = None
    classes: frozenset[str] = frozenset()
    searches_folders: bool = True
    compares_real_paths: bool = True
    reads_parquet: bool = True
    knows_groups: bool = True
    finds_split_column: bool = True
    reads_edge_impulse: bool = True
    decodes_zip_names: bool = True
    undoes_uploads: bool = True
    merges_spellings: bool = True
    skips_sheared: bool = True
    knows_json_lists: bool = True
    keeps_blank_rows: bool = True
    reads_label_tables: bool = True


NEWEST = Rules()
_VERSION_2 = Rules(
    group="none",
    task="classify",
    knows_groups=False,
    finds_split_column=False,
    reads_edge_impulse=False,
    decodes_zip_names=False,
    undoes_uploads=False,
    merges_spellings=False,
    skips_sheared=False,
    knows_json_lists=False,
    keeps_blank_rows=False,
    reads_label_tables=False,
)
_VERSION_1 = replace(
    _VERSION_2, searches_folders=False, compares_real_paths=False, reads_parquet=False
)


def rules_of(version: int | None, group: str | None = None, task: TaskName | None = None) -> Rules:
    """Returns the rules for a recipe's version, group and task. The version None is the newest."""
    return {1: _VERSION_1, 2: _VERSION_2}.get(version or 0, Rules(group, task))
