"""Ten small programs with one bug each, given to `gearshift code`. Arguments that it does not know go to that command.

The programs are model-written. They were written after the agent's prompts, and played no part in them.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# name: (the program, the wrong text, the right text, the cases that the agent sees, a case that it does not)
PROGRAMS = {
    "clamp": (
        "def clamp(value, low, high):\n    if value < low:\n        return low\n    if value > high:\n"
        "        return low\n    return value\n",
        "high:\n        return low",
        "high:\n        return high",
        ["clamp(-1, 0, 5) == 0", "clamp(9, 0, 5) == 5", "clamp(3, 0, 5) == 3"],
        "clamp(70, 10, 20) == 20",
    ),
    "factorial": (
        "def factorial(n):\n    result = 1\n    for i in range(2, n):\n        result *= i\n    return result\n",
        "(2, n)",
        "(2, n + 1)",
        ["factorial(0) == 1", "factorial(5) == 120"],
        "factorial(7) == 5040",
    ),
    "count_vowels": (
        'def count_vowels(text):\n    return sum(1 for letter in text if letter in "aeiou")\n',
        "in text",
        "in text.lower()",
        ['count_vowels("gear") == 2', 'count_vowels("Apple") == 2'],
        'count_vowels("OUT") == 2',
    ),
    "median": (
        "def median(values):\n    ordered = list(values)\n    middle = len(ordered) // 2\n    if len(ordered) % 2:\n"
        "        return ordered[middle]\n    return (ordered[middle - 1] + ordered[middle]) / 2\n",
        "list(",
        "sorted(",
        ["median([9, 1, 5]) == 5", "median([1, 2, 3, 4]) == 2.5"],
        "median([8, 2, 6, 0]) == 4",
    ),
    "is_leap": (
        "def is_leap(year):\n    if year % 400 == 0:\n        return True\n    if year % 100 == 0:\n"
        "        return True\n    return year % 4 == 0\n",
        "100 == 0:\n        return True",
        "100 == 0:\n        return False",
        ["is_leap(2000)", "not is_leap(1900)", "is_leap(2024)"],
        "not is_leap(2100) and not is_leap(2023)",
    ),
    "chunks": (
        "def chunks(items, size):\n    return [items[i : i + size] for i in range(0, len(items) - 1, size)]\n",
        "len(items) - 1",
        "len(items)",
        ["chunks([1, 2, 3, 4], 2) == [[1, 2], [3, 4]]", "chunks([1, 2, 3], 2) == [[1, 2], [3]]"],
        "chunks([7], 3) == [[7]]",
    ),
    "tally": (
        "def tally(words):\n    counts = {}\n    for word in words:\n"
        "        counts[word] = counts.get(word, 1) + 1\n    return counts\n",
        "word, 1",
        "word, 0",
        ['tally(["a", "b", "a"]) == {"a": 2, "b": 1}', "tally([]) == {}"],
        'tally("xxx") == {"x": 3}',
    ),
    "unique": (
        "def unique(items):\n    seen = set()\n    result = []\n    for item in items:\n        if item not in seen:\n"
        "            result.append(item)\n    return result\n",
        "            result.append(item)\n",
        "            result.append(item)\n            seen.add(item)\n",
        ["unique([3, 1, 3, 2, 1]) == [3, 1, 2]"],
        'unique("bab") == ["b", "a"]',
    ),
    "to_seconds": (
        'def to_seconds(clock):\n    hours, minutes, seconds = map(int, clock.split(":"))\n'
        "    return hours * 360 + minutes * 60 + seconds\n",
        "360",
        "3600",
        ['to_seconds("00:01:05") == 65', 'to_seconds("01:00:00") == 3600'],
        'to_seconds("02:03:04") == 7384',
    ),
    "balanced": (
        'def balanced(text):\n    depth = 0\n    for char in text:\n        if char == "(":\n            depth += 1\n'
        '        elif char == ")":\n            depth -= 1\n            if depth < 0:\n                return False\n'
        "    return True\n",
        "return True",
        "return depth == 0",
        ['balanced("(a)(b)")', 'not balanced(")(")', 'not balanced("((a)")'],
        'not balanced("(") and balanced("")',
    ),
}


def holds(source: str, cases: list[str]) -> bool:
    script = "\n".join([source, *(f"assert {case}" for case in cases)])
    return not subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30).returncode


def attempt(name: str, options: list[str]) -> tuple[bool, bool, float]:
    """Whether the command ended ok, whether the program is then right on the unseen case too, and the seconds."""
    source, wrong, right, cases, unseen = PROGRAMS[name]
    assert not holds(source, cases) and holds(source.replace(wrong, right), [*cases, unseen])
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as state:
        (file := Path(project, f"{name}.py")).write_text(source)
        tests = "".join(f"\n\ndef test_{number}():\n    assert {case}\n" for number, case in enumerate(cases, 1))
        Path(project, f"test_{name}.py").write_text(f"from {name} import {name}\n{tests}")
        command = [sys.executable, "-P", "-m", "gearshift_adapters.cli", "code", "Fix the bug.", "--state", state]
        command += ["--test", f"{shlex.quote(sys.executable)} -m pytest -q", *options]
        began = time.perf_counter()
        ended = subprocess.run(command, cwd=project, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
        seconds = time.perf_counter() - began
        return not ended.returncode, holds(file.read_text(), [*cases, unseen]), seconds


def main() -> None:
    _, options = argparse.ArgumentParser(description=__doc__).parse_known_args()
    rows = {name: (*attempt(name, options), os.getloadavg()[0]) for name in PROGRAMS}
    for name, (ok, right, seconds, load) in rows.items():
        verdict = "fixed" if right else "passed its tests, but is wrong" if ok else "not fixed"
        print(f"{name:14}{seconds:5.0f} s  load {load:.1f}  {verdict}")
    print(
        f"{sum(row[1] for row in rows.values())} of {len(rows)} fixed, in {sum(row[2] for row in rows.values()):.0f} s"
    )


if __name__ == "__main__":
    main()
