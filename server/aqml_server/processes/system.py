"""Process control that differs between POSIX and Windows."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn

if sys.platform == "win32":
    import ctypes

    import psutil

    _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
    _JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows, with only LimitFlags named."""

        _fields_ = (
            ("_times", ctypes.c_int64 * 2),
            ("flags", ctypes.c_uint32),
            ("_rest", ctypes.c_int64 * 15),
        )

    def start_with_socket(
        command: list[str], environment: Mapping[str, str], child_socket: socket.socket
    ) -> subprocess.Popen[bytes]:
        # A socket is shared with one process id, so this bypasses a virtual environment's launcher,
        # as `multiprocessing` does.
        process = subprocess.Popen(
            [sys._base_executable, *command[1:]],  # type: ignore[attr-defined]
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={**environment, "__PYVENV_LAUNCHER__": command[0]},
        )
        # A socket pair is a TCP connection here, on which Nagle's algorithm would delay small messages.
        child_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        assert process.stdin
        with process.stdin:
            process.stdin.write(child_socket.share(process.pid))
        return process

    def open_parent_socket(descriptor: str) -> socket.socket:
        return socket.fromshare(sys.stdin.buffer.read())

    def lead_process_group() -> None:
        """Join a new job object. This process has its only handle, so its exit kills every descendant."""
        kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel32.CreateJobObjectW.restype = kernel32.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
        limits = _JobLimits(flags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        if not (
            kernel32.SetInformationJobObject(
                job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            )
            and kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(kernel32.GetCurrentProcess()))
        ):
            raise ctypes.WinError(ctypes.get_last_error())

    def kill_process_group(leader: subprocess.Popen[bytes]) -> None:
        leader.kill()

    def exit_with_process_group() -> NoReturn:
        os._exit(1)

    def lower_priority(niceness: int) -> None:
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)

else:

    def start_with_socket(
        command: list[str], environment: Mapping[str, str], child_socket: socket.socket
    ) -> subprocess.Popen[bytes]:
        """Start a Python `command` that gets `child_socket` from `open_parent_socket`."""
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=environment,
            pass_fds=[child_socket.fileno()],
            process_group=0,
        )

    def open_parent_socket(descriptor: str) -> socket.socket:
        return socket.socket(fileno=int(descriptor))

    def lead_process_group() -> None:
        """The parent has already created the group, so that it can kill a child that is still starting."""

    def kill_process_group(leader: subprocess.Popen[bytes]) -> None:
        # Once the leader has been reaped, its process id may belong to another process.
        if leader.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, signal.SIGKILL)

    def exit_with_process_group() -> NoReturn:
        os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def lower_priority(niceness: int) -> None:
        os.nice(niceness)
