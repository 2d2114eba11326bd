import tracemalloc

import pytest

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
        ("t.json", '[{"task": "x"}]', "line 1: it is not an object"),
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
