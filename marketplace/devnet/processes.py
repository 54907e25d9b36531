"""A background server that outlives the command that started it, and that a later command can find and stop.

The server inherits a lock on its pid file, and the system drops that lock when the server ends. So the pid counts only
while the lock is held, and a process that merely reuses the number is never signalled.
"""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import psutil

from marketplace.home.atomic_files import write_private
from trainer.base.errors import InputError

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 60  # to save its state, before it is killed
_RECORD_PID = 'echo $$ > "$0" && exec "$@"'  # the server writes its own pid, even if its starter is killed


class Server(ABC):
    """A background server. Its folder holds its data and the files `log`, `pid` and `port`."""

    name: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.log = self.folder / "log"
        self._pid_file = self.folder / "pid"

    @abstractmethod
    def prepare(self, port: int) -> list[str]:
        """Install the program, get the folder ready, and return the command that listens on `port`."""

    def environment(self) -> dict[str, str]:
        """The server's environment.

        The user's own is not passed on, as it holds passwords and other nodes' settings.
        """
        return {"PATH": os.defpath, "HOME": str(self.folder)}

    @property
    def running(self) -> bool:
        """Whether the server is alive, which shows as a lock on its pid file."""
        try:
            with self._pid_file.open() as pid_file:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    @property
    def pid(self) -> int | None:
        """The server's process id, or None if it is not running."""
        return _number(self._pid_file) if self.running else None

    @property
    def port(self) -> int | None:
        """The port of the last start."""
        return _number(self.folder / "port")

    def start(self) -> None:
        """Launch the server, and wait until it listens."""
        try:
            self.launch()
            self.wait()
        except BaseException:
            self.stop()
            raise

    def launch(self) -> None:
        """Start the server unless it is running, on its last port if that is free. This does not wait."""
        if self.running:
            return
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        port = _free(self.port or 0) or _free(0)
        command = ["/bin/sh", "-c", _RECORD_PID, str(self._pid_file), *self.prepare(port)]
        write_private(self.folder / "port", str(port).encode())
        with self._pid_file.open("w") as pid_file, self.log.open("wb") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # Ganache prints a mnemonic there
                stderr=log,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie while this process lives

    def wait(self) -> None:
        """Wait until the server listens. If another program took its port meanwhile, launch it on a free one."""
        while _wait_until(lambda: not self.running or self._listening(), START_SECONDS):
            if self.running:
                return
            if _free(self.port or 0):
                raise InputError(f"{self.name} stopped while starting; the cause is in {self.log}")
            self.launch()
        raise InputError(f"{self.name} did not listen within {START_SECONDS} s; see {self.log}, and retry")

    def stop(self, *, kill: bool = False) -> None:
        """Stop the server and wait until it is gone. With `kill` it cannot save its state, as in a crash."""
        _wait_until(lambda: not self.running or self.pid is not None, STOP_SECONDS)
        if (pid := self.pid) is None:
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            for request in [signal.SIGKILL] if kill else [signal.SIGTERM, signal.SIGKILL]:
                process.send_signal(request)
                if _wait_until(lambda: not self.running and process.status() == psutil.STATUS_ZOMBIE, STOP_SECONDS):
                    return
            raise InputError(f"{self.name} (pid {pid}) does not end even when killed; check the disk of {self.folder}")

    def _listening(self) -> bool:
        """Whether this very process listens, and not another on the same port."""
        if (pid := self.pid) is None:
            return False
        try:
            process = psutil.Process(pid)
            sockets = (getattr(process, "net_connections", None) or process.connections)("tcp4")  # renamed in psutil 6
        except psutil.Error:
            return False
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == self.port for s in sockets)


def _number(path: Path) -> int | None:
    text = path.read_text().strip() if path.exists() else ""
    return int(text) if text.isdecimal() else None


def _free(port: int) -> int:
    """`port` if it is free, else 0. For port 0 the system picks one."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except OSError:
        return 0


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
