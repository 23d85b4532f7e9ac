import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from dml.data.sources.layouts import locate
from dml.errors import InputError

ROWS = [("a/1.png", "cat"), ("a/é 2.png", "sea lion"), ("a/3.png", "cat")]
TABLE = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
LIST = "".join(f"{path} {label}\n" for path, label in ROWS)


@pytest.fixture
def read(said, tmp_path):
    Path("a").mkdir()
    for path, _ in ROWS:
        Image.new("L", (2, 2)).save(path)

    def read(content):
        Path("m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        part = locate("m.csv").read()["train"]
        paths = [str(Path(part.reader.name(row)).relative_to(tmp_path)) for row in part.rows]
        return list(zip(paths, part.names.tolist(), strict=True))

    return read


WAYS = {
    "plain": str,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "padding": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "header case": lambda text: text.replace("path,label", "File Name,CLASS"),
    "no header": lambda text: text.replace("path,label\n", ""),
    "blank rows": lambda text: text.replace("\n", "\n\n,\n"),
    "title row": lambda text: f"Animals, by class,\n\n{text}",
    "Excel's separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comment": lambda text: f"{text}# a/4.png,dog\n",
    "backslashes": lambda text: text.replace("/", "\\"),
    "quotes": lambda text: text.replace("sea lion", '"sea lion"'),
    "no-break space": lambda text: text.replace("sea lion", "sea\xa0lion"),
    "accents from macOS": lambda text: unicodedata.normalize("NFD", text),
    "absolute paths": lambda text: text.replace("a/", f"{Path.cwd()}/a/"),
    "twice over": lambda text: text + text.removeprefix("path,label\n"),
}


@pytest.mark.parametrize("text", [TABLE, LIST], ids=["table", "list"])
@pytest.mark.parametrize("way", WAYS)
def test_a_manifest_saved_another_way_means_the_same(way, text, read):
    assert read(WAYS[way](text)) == ROWS


def test_columns_go_by_heading_and_labels_stay_text(read):
    lines = [",Label,note,image", '0,#1,"x\ny",a/1.png', '1,"NA, 007",,a/3.png']
    assert read("\n".join(lines)) == [("a/1.png", "#1"), ("a/3.png", "NA, 007")]
    assert read("label,path\n#1,a/1.png") == [("a/1.png", "#1")]


@pytest.mark.parametrize(
    ("cell", "label"), [("2.0", "2"), ("2,00", "2"), ("2.000", "2.000"), ("02", "02")]
)
def test_only_an_empty_fraction_is_dropped(cell, label, read):
    assert read(f"path;label\na/1.png;{cell}") == [("a/1.png", label)]


def test_a_missing_file_and_a_stray_spelling_are_named(read, said):
    assert len(read(TABLE.replace("3.png,cat", "3.png,Cat") + "a/gone.png,cat\n" * 2)) == 3
    assert "'Cat' (1) into 'cat'" in said[0] and "a/gone.png" in said[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no images"),
        ("path,label\n", "lists no images"),
        (TABLE.encode("cp1252"), "not UTF-8"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        ("path,label\na/1.png,cat\na/3.png,\n", "Line 3 .* no label"),
        (TABLE + "a/1.png,dog\n", "Lines 2 and 5 .* 'cat' and 'dog'"),
        (TABLE + "a/4.png,cat,dog\n", "Line 5 .* 3 cells under 2 headings"),
        (TABLE.replace("sea", '"sea'), "not closed"),
        (TABLE.replace("a/", "photos\\"), "do not exist, such as .*photos/1.png"),
        ("path,class,category\na/1.png,a,b", "several label columns"),
        ("path,split\na/1.png,train", "no label column"),
        ("path,label,split\na/1.png,cat,fold2", "Line 2 .* split 'fold2'"),
        ("path label split\na/1.png cat train", "3 columns with spaces"),
        ("a/1.png cat train\na/3.png cat test", "hold splits, as in 'cat train'"),
        (TABLE + "a/4.png,#N/A\n", "Line 5 .* error #N/A"),
        ("a/1.png 0 1 0\n", "Line 1 .* one label"),
        (LIST + "a/4.png\n", "Line 4 .* one label"),
    ],
)
def test_a_bad_manifest_names_the_cause(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_comments_and_an_ignored_column_of_splits_are_named(read, said):
    assert len(read("label,path,dataset\n# 1,a/1.png,train\n2,a/3.png,test")) == 1
    assert "1 lines" in said[0] and said[0].endswith("comments: 2.") and "'dataset'" in said[1]


@pytest.mark.parametrize(("heading", "cell"), [("usage", "Training"), ("split", "Train.")])
def test_test_rows_are_not_trained_on_however_the_splits_are_written(heading, cell, read):
    assert read(f"path,kind,{heading}\na/1.png,cat,{cell}\na/3.png,cat,test") == ROWS[:1]


def test_version_2_ignores_splits_under_another_heading(read):
    read("path,label,usage\na/1.png,cat,train\na/3.png,cat,test")
    assert len(locate("m.csv", version=2).read()["train"]) == 2


def test_a_label_may_end_like_a_split(read):
    assert read("a/1.png steam train\na/3.png bullet train")[0] == ("a/1.png", "steam train")
