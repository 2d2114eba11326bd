"""Runs a command, and kills all that it started when it ends or when this program's stdin closes.

This is a script, run by `shell.py`. Its stdin is a pipe from gearshift, which closes even if gearshift is killed.
"""

import _thread
import os
import sys

_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL, _SIGPIPE = 9, 13  # importing `signal` would add a third to the start-up time


def main(command: list[str]) -> int:
    _adopt_orphans()
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    shell = os.posix_spawn(command[0], command, os.environ, file_actions=no_input, setpgroup=0, setsigdef=[_SIGPIPE])
    _thread.start_new_thread(_kill_when_stdin_closes, (shell,))
    while (ended := os.wait())[0] != shell:
        pass
    _kill(-shell)
    while killed := [child for child in _children() if _kill(child)]:
        for child in killed:
            os.waitpid(child, 0)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _adopt_orphans() -> None:
    """On Linux, processes that leave the group or lose their parent become our children, so they can be found."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:
            return
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill_when_stdin_closes(shell: int) -> None:
    os.read(0, 1)
    _kill(-shell)


def _kill(target: int) -> bool:
    try:
        os.kill(target, _SIGKILL)
    except OSError:
        return False
    return True


def _children() -> list[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    except (OSError, AttributeError):  # there are no children, or this is not Linux
        return []
    return [process for process in processes if _is_child(process)]


def _is_child(process: int) -> bool:
    try:
        os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
