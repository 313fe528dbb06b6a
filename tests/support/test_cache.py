"""The disk cache's size limit."""

import hashlib
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tilewright.support import cache

BLOCK = 4096
DATA = bytes(BLOCK - 100)


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """`limit(8)` leaves room for 8 entries, in a cache of this test's own."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_CACHE_GIGABYTES", raising=False)
    return lambda count: monkeypatch.setenv(
        "TILEWRIGHT_CACHE_GIGABYTES", str(count * BLOCK / 2**30)
    )


def entry(number):
    name = hashlib.sha256(str(number).encode()).hexdigest()
    if number % 2:
        return cache.directory("kernels") / name[:2] / name[2:34]
    return cache.directory("builds") / name


def fill(count):
    """Write entries that were last used long ago, the first of them longest."""
    for number in range(count):
        cache.write(entry(number), DATA)
        os.utime(entry(number), (1000 + number, 1000 + number))


def test_the_least_recently_used_entries_go_and_only_a_write_evicts(limit):
    fill(10)
    limit(8)
    assert cache.read(entry(1)) == DATA
    assert all(entry(number).exists() for number in range(10))
    cache.write(entry(10), DATA)
    assert [number for number in range(11) if entry(number).exists()] == [1, 6, 7, 8, 9, 10]


def test_the_cache_stays_within_its_limit_though_few_writes_list_it(limit, monkeypatch):
    limit(640)
    listings, listing = [], cache._listing
    monkeypatch.setattr(cache, "_listing", lambda: listings.append(1) or listing())
    for number in range(1000):
        cache.write(entry(number), DATA)
    assert 480 <= sum(entry(number).exists() for number in range(1000)) <= 640
    assert len(listings) < 100


def test_files_that_the_cache_did_not_write_stay(limit, tmp_path):
    fill(2)
    builds, sources = cache.directory("builds"), cache.directory("candidates")
    theirs = {
        tmp_path / "tilewright" / "tuning.sqlite": b"a store",
        tmp_path / "other" / ("a" * 64): entry(0).read_bytes(),
        builds / "versions.sqlite": b"a store",
        builds / ("b" * 64): b"named like an entry",
        builds / "mine" / ("c" * 64): entry(0).read_bytes(),
        sources / f"{'d' * 24}.py": b"print('named like a source')",
    }
    for path, data in theirs.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (1, 1))
    (link := builds / ("e" * 64)).symlink_to(tmp_path / "other" / ("a" * 64))
    limit(0.1)
    cache.write(entry(2), DATA)
    assert not entry(0).exists() and not entry(1).exists()
    assert {path: path.read_bytes() for path in theirs} == theirs and link.is_symlink()


def test_a_source_file_goes_only_once_it_is_long_unused(limit):
    texts = ("old = 1", "reused = 1", "new = 1")
    old, reused, new = (cache.write_source("pointwise", text, "add_") for text in texts)
    for path in (old, reused):
        os.utime(path, (1, 1))
    assert cache.write_source("pointwise", "reused = 1", "add_") == reused
    limit(0.1)
    cache.write(entry(0), DATA)
    assert not old.exists() and (reused.read_text(), new.read_text()) == texts[1:]


def test_processes_that_evict_at_once_read_whole_entries_or_none(limit):
    limit(8)
    paths = [entry(number % 20) for number in range(400)]
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        jobs = [(pool.submit(cache.write, p, DATA), pool.submit(cache.read, p)) for p in paths]
        assert {job.result() for pair in jobs for job in pair} == {None, DATA}
    assert sum(path.exists() for path in set(paths)) <= 8


@pytest.mark.parametrize("text", ["much", "0", "-1", "nan"])
def test_a_bad_limit_is_named_and_evicts_nothing(limit, monkeypatch, text):
    monkeypatch.setenv("TILEWRIGHT_CACHE_GIGABYTES", text)
    with pytest.warns(UserWarning, match="TILEWRIGHT_CACHE_GIGABYTES"):
        cache.write(entry(0), DATA)
    assert cache.read(entry(0)) == DATA
