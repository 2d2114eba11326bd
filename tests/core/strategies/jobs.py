"""A job of many edits, and scripted workers who know only their own transcript."""

import anyio
from tests.support import tool_results

from gearshift import Context, Verdict, tool
from gearshift.testing import Call, ScriptedBackend, Turn


class Files:
    """A workspace of named texts. `log` has every edit that was made in any copy."""

    def __init__(self, parent=None):
        self.parent, self.texts, self.log = parent, dict(parent.texts) if parent else {}, parent.log if parent else []
        self.tools = [tool(self.edit, writes="name"), tool(self.read, reads="name", guessable=True)]

    async def edit(self, name: str, text: str) -> str:
        """Set a file's text."""
        self.texts[name] = text
        self.log.append((name, text))
        return f"{name} is now {text}"

    async def read(self, name: str) -> str:
        """Read a file."""
        return self.texts.get(name, "nothing")

    def fork(self):
        return Files(self)

    def diff(self):
        return "\n".join(f"{name} {text}" for name, text in self.texts.items() if self.parent.texts.get(name) != text)

    def commit(self):
        self.parent.texts.update(self.texts)

    def discard(self):
        pass


def all_new(count):
    async def check(answer, context: Context):
        wrong = [str(n) for n in range(count) if context.workspace.texts.get(str(n)) != "new"]
        return Verdict(not wrong, f"mend {wrong[0]}" if wrong else "")

    return check


def worker(count, *, slip=None, stuck=None, instead=None, seconds=1.0, hedged=False):
    """It edits each file in turn, and mends one that feedback names. From file `stuck` on, it does `instead`."""

    def reply(request):
        done = {each.text.split()[0] for each in tool_results(request.messages) if " is now " in each.text}
        last = request.messages[-1]
        if last.role != "tool" and "mend " in last.text.partition("\nAll")[0]:
            name = last.text.split("mend ")[1].split()[0]
            return Turn(calls=[Call("edit", name=name, text="new")], first_token=seconds)
        if (number := next((n for n in range(count) if str(n) not in done), None)) is None:
            return Turn("Done.", first_token=seconds)
        if "UNFINISHED" in last.text:
            return Turn(f"I have done {number}.\nUNFINISHED", first_token=seconds)
        call = Call("edit", name=str(number), text="nwe" if number == slip else "new")
        if number == stuck:
            call = (
                Call("read", name=str(len(request.messages)))
                if instead == "wander"
                else instead or Call("read", name="0")
            )
        return Turn(calls=[call], first_token=seconds)

    return ScriptedBackend(then=reply, hedged=hedged)


def reader(seconds, pages=range(6), **options):
    def reply(request):
        turn = len(tool_results(request.messages))
        return Turn(
            "Done." * (turn >= 6),
            calls=[Call("read", page=each) for each in pages[turn : turn + 1]],
            first_token=seconds,
        )

    return ScriptedBackend(then=reply, **options)


def slow_read(seconds=1):
    @tool(read_only=True, guessable=True)
    async def read(page: int) -> str:
        """Read a page."""
        await anyio.sleep(seconds)
        return f"page {page}"

    return read
