import csv
import io
import json
import tracemalloc
from unittest.mock import ANY

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gearshift import ConfigError
from gearshift_adapters.task_files import Row, count_tasks, read_tasks

ROWS = [Row("a", "Größe, in cm?\nBe brief.", "12"), Row("b", 'Say "hi"; then stop', "hi")]
CSV = 'id,task,expected\na,"Größe, in cm?\nBe brief.",12\nb,"Say ""hi""; then stop",hi\n'
JSONL = (
    '{"id": "a", "task": "Größe, in cm?\\nBe brief.", "expected": "12"}\n'
    '{"id": "b", "task": "Say \\"hi\\"; then stop", "expected": "hi"}\n'
)


def delimited(by):
    return CSV.replace(",", by).replace(f"Größe{by}", "Größe,")


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_tasks(tmp_path / name))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("t.csv", CSV), ("t.jsonl", JSONL), ("t", JSONL), ("t.txt", CSV)])
def test_encodings_and_line_ends(read, name, text, newline, encoding):
    assert read(name, text.replace("\n", newline).encode(encoding)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        delimited(";"),
        delimited("\t"),
        "sep=;\n" + delimited(";"),
        CSV.replace("id,task,expected", "ID, Task ,Answer"),
        "Task,,\nExported today,,\n\n" + CSV,
        CSV.replace("\nb,", "\n,,\n\nb,") + ",,\n",
        CSV.replace("\nb,", "\n\ufeffid,task,expected\nb,"),
        CSV.replace("expected\n", "expected,,\n").rstrip(),
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read("T.CSV", text) == ROWS


def test_lines_are_tasks_whatever_they_hold(read):
    lines = ["Pick one: chore, task, job", '"Quoted", she said', "{braces}"]
    assert read("t.txt", "\n\n".join(lines)) == [Row(str(n), line) for n, line in enumerate(lines, 1)]


def test_a_lone_column_keeps_its_commas(read):
    assert read("t.csv", 'task\nOne, two\n"Three, four"\n') == [Row("1", "One, two"), Row("2", "Three, four")]


def test_other_columns_and_falsy_values_are_kept(read):
    assert read("t.jsonl", '{"id": 0, "Task": "x", "answer": 0, "Tests": [1]}') == [Row("0", "x", 0, {"Tests": [1]})]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CSV + "a,Again,1\n", "line 5: the id 'a' is also on line 2"),
        ("t.csv", CSV + ",No id,1\n", "line 5: some tasks have an id"),
        ("t.csv", CSV + "c,,1\n", "line 5: there is no text under 'task'"),
        ("t.csv", CSV + "c,One, two,1\n", "line 5: it has more cells"),
        ("t.csv", CSV + 'c,"Open,1\nd,Next,2\n', "line 5: a quote is unclosed"),
        ("t.csv", CSV.encode("cp1252"), "line 2: it is not UTF-8"),
        ("t.csv", CSV.encode("utf-16")[:-1], "not whole utf-16"),
        ("t.csv", "question,answer\nWhy?,1\n", "no header with a 'task' column"),
        ("t.csv", "task,Task\na,b\n", "line 1: 'task' is named twice"),
        ("t.xlsx", b"PK\x03\x04\x00\x00", "not a text file"),
        ("t.jsonl", JSONL + '{"task": "cut', "line 3: it is not JSON"),
        ("t.jsonl", "[" * 100_000, "line 1: it is not JSON"),
        ("t.json", '[{"task": "x"},\n5]', "line 2: it is not an object"),
        ("t.json", '[{"task": "x"},\n{"task": "y"}', "line 2: it is not JSON"),
        ("t.json", '[\n{"task":\n x}]', "line 3: it is not JSON"),
        ("t.jsonl", '{"task": "a", "task": "b"}', "line 1: 'task' is named twice"),
        ("t.jsonl", '{"task": "a"} {"task": "b"}', "line 1: it is not JSON"),
        ("t.csv", "task\nDo A\nid,task\n1,Do B\n", "line 3: this and line 1 both look like the header"),
        ("t.csv", "id,task,\n1,One, two\n", "line 2: it has more cells"),
        ("t.csv", "task,expected\n", "has no tasks"),
        ("t.txt", "", "has no tasks"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_the_line_and_cause(read, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(name, content)


def test_reading_is_lazy_and_counting_checks_everything(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text(f'{{"task": "{"x" * 1000}"}}\n' * 5000 + "broken\n")
    assert next(read_tasks(path)).id == "1"
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match="line 5001"):
            count_tasks(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_a_table_inside_a_cell_is_one_task(read, name):
    cell = "Convert to JSON:\nid,task\n1,buy milk\n2,walk dog"
    assert [row.task for row in read(name, f'task\nFirst\n"{cell}"\nLast\n')] == ["First", cell, "Last"]


@pytest.mark.parametrize("line", ["Task, answer, and reasoning: lay out a quiz", "task, id, notes", "task"])
@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_line_that_names_our_columns_is_still_a_task(read, line, place):
    lines = ["Add 2 and 2", "Name a colour, any colour", "Say hi"]
    lines.insert(place, line)
    assert [row.task for row in read("t.txt", "\n".join(lines))] == lines


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_tasks(read, name, indent):
    records = [json.loads(line) for line in JSONL.splitlines()]
    assert read(name, json.dumps(records, indent=indent)) == ROWS
    assert read(name, json.dumps({"tasks": records}, indent=indent)) == ROWS


def test_text_that_is_passed_over_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("Do A\nDo B\ntask\nDo C\ntask\n")
    notes = []
    assert count_tasks(tmp_path / "t.csv", notes.append) == 1
    assert "2 line(s) of text above" in notes[0] and "line 5 repeats the header" in notes[1]


PIECES = [
    "a",
    "é",
    " ",
    ",",
    ";",
    "\t",
    '"',
    "\n",
    "\ntask\n",
    "\nid,task,answer\n",
    "\nid;task\n",
    '{"',
    "[",
    "\u2028",
]
TASKS = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda pieces: f"{''.join(pieces)}x".strip())


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.lists(TASKS, min_size=1, max_size=4),
    st.sampled_from([["task"], ["id", "task"], ["task", "notes"], ["", "Task", "answer"]]),
    st.sampled_from([",", ";", "\t", "|", "lines", "array"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_gives_the_same_tasks_however_it_is_saved(read, tasks, header, form, quoting, encoding, newline):
    rows = [[task if name.lower() == "task" else str(n) for name in header] for n, task in enumerate(tasks)]
    records, text = [dict(zip(header, row, strict=True)) for row in rows], io.StringIO()
    if form == "array":
        json.dump(records, text, indent=1, ensure_ascii=False)
    elif form == "lines":
        text.writelines(json.dumps(each, ensure_ascii=False) + newline for each in records)
    else:
        csv.writer(text, delimiter=form, quoting=quoting, lineterminator=newline).writerows([header, *rows])
    name = {"array": "t.json", "lines": "t.jsonl"}.get(form, "t.csv")
    assert [row.task for row in read(name, text.getvalue().encode(encoding))] == tasks


@pytest.mark.parametrize(
    "text", [",task,expected\n0,Do it\n", "Task;Answer;notes\nDo it\n", "Title\nid,task,my notes\n1,Do it\n"]
)
def test_a_text_file_with_a_header_and_short_rows_is_a_table(read, text):
    assert read("t.txt", text) == [Row("1", "Do it", extra=ANY)]


@pytest.mark.parametrize("text", ["task,id,\na,1,x\nb,2,y\n", "id,task,,topic\n1,a,x,t\n2,b,y,t\n"])
def test_a_column_with_no_name_is_left_out_with_a_note(tmp_path, text):
    notes, path = [], tmp_path / "tasks.csv"
    path.write_text(text)
    assert [row.task for row in read_tasks(path, notes.append)] == ["a", "b"]
    assert len(notes) == 1 and "column 3 has no name" in notes[0]
