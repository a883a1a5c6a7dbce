"""The CPUs and memory that this process may use, under its cgroup limits (v1 and v2)."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def get_available_cpu_count(proc_directory: Path = Path("/proc/self")) -> int:
    """Return the smallest of the affinity mask's size and all applicable quotas, rounded up."""
    quotas = filter(None, map(_read_cpu_quota, _list_cgroups(proc_directory, "cpu")))
    return math.ceil(min([os.process_cpu_count() or 1, *quotas]))


def get_available_memory_bytes(proc_directory: Path = Path("/proc/self")) -> int:
    """Return the smallest of the physical memory and all applicable limits."""
    limits = filter(None, map(_read_memory_limit, _list_cgroups(proc_directory, "memory")))
    return min([psutil.virtual_memory().total, *limits])


def _list_cgroups(proc_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup and its visible ancestors, whose limits also apply."""
    try:
        memberships = os.fsdecode((proc_directory / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((proc_directory / "mountinfo").read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    cgroup_paths = {}  # by filesystem type
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for mount in mounts:
        mount_fields, _, filesystem_fields = mount.partition(" - ")
        # A v1 hierarchy of another controller has no limit files, so it needs no filter.
        if cgroup_path := cgroup_paths.get(filesystem_fields.partition(" ")[0]):
            mount_root, mount_point = mount_fields.split(" ")[3:5]
            for ancestor in (cgroup_path, *cgroup_path.parents):
                if ancestor.is_relative_to(mount_root):
                    yield Path(mount_point, ancestor.relative_to(mount_root))


def _read_cpu_quota(directory: Path) -> float | None:
    """Return the cgroup's quota in CPUs, or None if it has none."""
    for filenames in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
        try:
            quota, period = " ".join((directory / name).read_text() for name in filenames).split()
        except OSError:
            continue
        return None if quota in ("max", "-1") else int(quota) / int(period)
    return None


def _read_memory_limit(directory: Path) -> int | None:
    """Return the cgroup's limit in bytes, or None if it has none. Without a limit, v1 gives a huge value."""
    for filename in ("memory.max", "memory.limit_in_bytes"):  # v2, v1
        with contextlib.suppress(OSError):
            limit = (directory / filename).read_text().strip()
            return None if limit == "max" else int(limit)
    return None
