"""Runs a command, and kills all that it started when it ends or when this program's stdin closes.

This is a script, run by `shell.py`. Its stdin is a pipe from gearshift, which closes even if gearshift is killed.
Its arguments are three folders for each overlay to mount, `--`, and the command.
"""

import _thread
import os
import sys

_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL, _SIGPIPE = 9, 13  # importing `signal` would add a third to the start-up time
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000


def main(arguments: list[str]) -> int:
    overlays, command = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    if overlays:
        try:
            _mount(overlays)
        except (OSError, ImportError, AttributeError) as error:
            os.write(2, f"The ignored files could not be mounted: {error}\n".encode())
            return 125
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


def _mount(overlays: list[str]) -> None:
    """In a mount namespace of our own, so that no other process sees them and they end with the command."""
    import ctypes

    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

    def require(status: int) -> None:
        if status:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    if libc.unshare(_CLONE_NEWNS):  # only root may, but anyone may inside a user namespace, where there are such
        require(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
                file.write(text)
    require(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    for lower, upper, work in zip(overlays[::3], overlays[1::3], overlays[2::3], strict=True):
        os.makedirs(work)  # noqa: PTH103
        folders = [os.open(each, os.O_RDONLY) for each in (lower, upper, work)]  # a name might hold a comma
        options = b"lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d" % tuple(folders)
        options += b",userxattr,volatile"
        require(libc.mount(b"overlay", os.fsencode(upper), b"overlay", ctypes.c_ulong(0), options))
        for each in folders:
            os.close(each)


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
