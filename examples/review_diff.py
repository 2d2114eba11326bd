"""Review a diff with a council: the specialists that it concerns read it side by side, and their notes are merged.

Try it on your own work with: git diff | python examples/review_diff.py -
"""

import argparse
import asyncio
import sys
from pathlib import Path

from gearshift import Budget, Council, GearshiftError, Orchestrator, Result, Specialist
from gearshift_adapters.terminal import print_summary, printable, watch

SAMPLE = """\
--- a/users.py
+++ b/users.py
@@ -1,3 +1,3 @@
 def find_user(db, name):
-    rows = db.execute("SELECT * FROM users WHERE name = ?", [name]).fetchall()
-    return rows[0] if rows else None
+    rows = db.execute(f"SELECT * FROM users WHERE name = '{name}'").fetchall()
+    return rows[0]
"""
CONCERNS = {
    "correctness": "bugs, crashes and missed edge cases",
    "security": "injection, leaked secrets and unsafe input",
    "performance": "needless work, slow queries and wasted memory",
}


async def review(diff: str, preset: str) -> Result[str]:
    agent = Orchestrator(
        preset=preset,
        instructions="You review code changes. Lines that start with - are removed, and lines with + are added.",
        specialists={
            name: Specialist(f"Finds {concern}.", instructions=f"Look only for {concern}.")
            for name, concern in CONCERNS.items()
        },
    )
    task = f"```diff\n{diff}```\nWhat problems does this change bring? Answer in at most three sentences."
    async with agent, agent.stream(task, route=Council(*CONCERNS), plan=False, budget=Budget(seconds=240)) as run:
        return await watch(run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("diff", nargs="?", help="a file that holds a diff, or - for stdin (default: a small sample)")
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    options = parser.parse_args()
    try:
        diff = SAMPLE if options.diff is None else read(options.diff)
        if not diff.strip():
            sys.exit("The diff is empty, so there is nothing to review.")
        result = asyncio.run(review(diff, options.preset))
    except (GearshiftError, OSError) as error:
        sys.exit(printable(str(error)))
    print(printable(result.output or ""), flush=True)
    print_summary(result)
    return 0 if result.status == "ok" else 1


def read(name: str) -> str:
    return (sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()).decode(errors="replace")


if __name__ == "__main__":
    sys.exit(main())
