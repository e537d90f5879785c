"""Faults that last as long as a `with` block, for the soak and for tests."""

import contextlib
import resource
import socket
import threading
from collections.abc import Iterable, Iterator

import psutil

from harness.support import children_running

# A prefix for a command, whose log then goes through a pipe and outlasts `disk_failing`.
PIPED_LOG = ("bash", "-c", 'exec "$@" 2> >(exec cat >&2)', "bash")


def family(pid: int) -> list[psutil.Process]:
    """A daemon and those of its children that it has spawned through multiprocessing, in that order."""
    children = children_running(pid, "--multiprocessing-fork")
    return [psutil.Process(pid), *sorted(children, key=lambda child: (child.create_time(), child.pid))]


@contextlib.contextmanager
def hanging(*processes: psutil.Process) -> Iterator[None]:
    """Their ports stay open, and the kernel still accepts connections."""
    with contextlib.ExitStack() as stack:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
                stack.callback(_unless_gone, process.resume)
        yield


@contextlib.contextmanager
def disk_failing(*processes: psutil.Process) -> Iterator[None]:
    """Every write to a file fails, even in place and through an open descriptor.

    So it does on a disk that an error has made read-only, which a remount cannot imitate: that is
    refused while a file is open for writing.
    """
    with contextlib.ExitStack() as stack:
        for process in processes:
            before = process.rlimit(resource.RLIMIT_FSIZE)
            process.rlimit(resource.RLIMIT_FSIZE, (0, before[1]))
            stack.callback(_unless_gone, process.rlimit, resource.RLIMIT_FSIZE, before)
        yield


@contextlib.contextmanager
def slow_clients(port: int, count: int) -> Iterator[list[socket.socket]]:
    """Every other one asks for /metrics and never reads. The rest send a byte a second, and never finish."""
    done, clients = threading.Event(), []

    def trickle() -> None:
        while not done.wait(1):
            for client in clients[::2]:
                with contextlib.suppress(OSError):
                    client.send(b"x")

    with contextlib.ExitStack() as stack:
        for number in range(count):
            clients.append(client := stack.enter_context(socket.socket()))
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.settimeout(60)
            with contextlib.suppress(ConnectionError):
                client.connect(("127.0.0.1", port))
                client.send(
                    b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n" + (b"\r\n" if number % 2 else b"X: ")
                )
        (thread := threading.Thread(target=trickle)).start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield clients


def signal_all(processes: Iterable[psutil.Process], number: int) -> None:
    """The end of one may take others with it."""
    for process in processes:
        _unless_gone(process.send_signal, number)


def _unless_gone(action, *arguments) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        action(*arguments)
