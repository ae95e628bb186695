import pytest

from circumflex import CircumflexError
from circumflex.core import limits

GB = 10**9
V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("groups", "files", "least"),
    [
        ("0::/", {V2: GB}, GB),
        ("0::/", {V2: "max"}, None),
        ("0::/jobs/a:1", {f"jobs/a:1/{V2}": "max", f"jobs/{V2}": GB, f"b/{V2}": 5}, GB),
        ("0::/jobs/a", {f"jobs/a/{V2}": GB, f"jobs/{V2}": 2 * GB}, GB),
        ("5:cpu,cpuacct:/b\n4:memory:/docker/a\n0::/", {f"memory/{V1}": GB}, GB),
        ("5:cpu:/b\n4:memory:/a", {f"memory/a/{V1}": GB, f"memory/b/{V1}": 5}, GB),
        (None, {}, None),
    ],
)
def test_a_containers_limit_is_found(groups, files, least, tmp_path):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    if groups:
        files["proc/self/cgroup"] = groups
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(limits.container_limits(tmp_path), default=None) == least


def test_the_guard_heeds_it(monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", limits.memory_bytes.__wrapped__)
    # Version 1 writes no limit as the largest number of whole pages.
    monkeypatch.setattr(limits, "container_limits", lambda root: [2**63 - 4096, GB // 2])
    limits.require_room(10**6, 20, "The design", "Use fewer.")
    with pytest.raises(CircumflexError, match=r"there are 0\.5 GB"):
        limits.require_room(10**6, 21, "The design", "Use fewer.")
