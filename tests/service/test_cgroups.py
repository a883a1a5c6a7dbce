"""CPUs and memory under cgroup limits. The files have the formats of cgroups(7) and proc_pid_mountinfo(5)."""

import os

import psutil
import pytest

from aqml_server.cgroups import get_available_cpu_count, get_available_memory_bytes


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100_000}


CASES = {
    "v2 container": ("0::/", "/", {"v2/cpu.max": "400000 100000"}, 4),
    "v2 unlimited": ("0::/", "/", {"v2/cpu.max": "max 100000"}, 64),
    "v2 fraction": ("0::/", "/", {"v2/cpu.max": "25000 100000"}, 1),
    "v2 above the affinity mask": ("0::/", "/", {"v2/cpu.max": "100000 1000"}, 64),
    "v2 ancestor": ("0::/a/b", "/", {"v2/a/cpu.max": "125000 50000", "v2/a/b/cpu.max": "800000 100000"}, 3),
    "v2 sibling": ("0::/a", "/", {"v2/b/cpu.max": "100000 100000"}, 64),
    "v1 container": ("3:cpuset:/x\n2:cpu,cpuacct:/docker/a", "/docker/a", make_v1_files("v1", 200_000), 2),
    "v1 unlimited": ("2:cpu,cpuacct:/", "/", make_v1_files("v1", -1), 64),
    "v1 beside v2": ("2:cpu:/a\n0::/", "/", make_v1_files("v1", -1) | make_v1_files("v1/a", 500_000), 5),
}


@pytest.fixture(autouse=True)
def _set_affinity_to_64_cpus(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)


def write_cgroup_files(tmp_path, membership, mount_root, files):
    mounts = [
        "20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw",
        f"30 20 0:26 {mount_root} {tmp_path}/v1 rw,nosuid shared:9 - cgroup cgroup rw,cpu,cpuacct",
        f"31 20 0:27 {mount_root} {tmp_path}/v2 rw,nosuid - cgroup2 cgroup2 rw",
    ]
    for name, content in (files | {"cgroup": membership, "mountinfo": "\n".join(mounts)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")


@pytest.mark.parametrize(("membership", "mount_root", "files", "expected"), CASES.values(), ids=CASES)
def test_the_cpu_count_follows_the_quota(membership, mount_root, files, expected, tmp_path):
    write_cgroup_files(tmp_path, membership, mount_root, files)
    assert get_available_cpu_count(tmp_path) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"v2/a/memory.max": 2**20, "v2/a/b/memory.max": "max"}, 2**20),
        ("4:memory:/a\n2:cpu:/b", {"v1/a/memory.limit_in_bytes": 2**21}, 2**21),
        ("4:memory:/", {"v1/memory.limit_in_bytes": 2**63 - 4096}, psutil.virtual_memory().total),
    ],
)
def test_the_memory_size_follows_the_limit(membership, files, expected, tmp_path):
    write_cgroup_files(tmp_path, membership, "/", files)
    assert get_available_memory_bytes(tmp_path) == expected


def test_the_cpu_count_is_the_affinity_mask_size_without_procfs(tmp_path):
    assert get_available_cpu_count(tmp_path) == 64
