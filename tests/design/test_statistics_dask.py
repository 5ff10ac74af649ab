"""Dask arrays and frames, in this process and on a cluster of worker processes."""

import os
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import numpyro_immersion as ni

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(1200, 3)) + 1e8, RNG.normal(size=1200), RNG.random(1200)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(town=np.repeat(list("rqp"), 400), y=Y)


def assert_same(stats, expected):
    assert stats.coding == expected.coding
    for a, b in zip([stats, *stats.folds], [expected, *expected.folds], strict=True):
        assert a.n == b.n
        assert_allclose(a.mean, b.mean, rtol=1e-14, atol=1e-14)
        assert_allclose(a.cross_products / a.n, b.cross_products / b.n, atol=1e-7)


def test_arrays_in_any_blocks():
    expected = ni.sufficient_stats(X, Y, weights=WEIGHTS, folds=3)
    blocks, y = da.from_array(X, (70, 2)), da.from_array(Y, 500)
    assert_same(ni.sufficient_stats(blocks, y, weights=WEIGHTS, folds=3), expected)
    with pytest.raises(ValueError, match="X has 1200 rows"):
        ni.sufficient_stats(blocks, y[1:])


def test_frames_with_empty_partitions_and_changing_levels():
    frame = dd.from_pandas(FRAME, npartitions=12)
    frame, whole = frame[frame["town"] != "q"], FRAME[FRAME["town"] != "q"]
    expected = ni.sufficient_stats(whole.drop(columns="y"), whole["y"], folds=3)
    assert_same(ni.sufficient_stats(frame.drop(columns="y"), frame["y"], folds=3), expected)
    unknown_lengths = frame[["a", "b"]].to_dask_array(), frame["y"].to_dask_array()
    expected = ni.sufficient_stats(whole[["a", "b"]].to_numpy(), whole["y"], folds=3)
    assert_same(ni.sufficient_stats(*unknown_lengths, folds=3), expected)
    with pytest.raises(ValueError, match="must be a Dask series"):
        ni.sufficient_stats(frame[["a"]], whole["y"])


def test_a_parquet_folder_is_read_once(tmp_path):
    table, reads = FRAME.assign(w=WEIGHTS), []
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)

    def statistics(frame):
        X = frame.drop(columns=["y", "w"])
        return ni.sufficient_stats(X, frame["y"], weights=frame["w"], folds=3)

    def count(part):
        reads.append(len(part))
        return part

    frame = dd.read_parquet(tmp_path)
    assert_same(statistics(frame), statistics(table))
    assert_same(statistics(frame.map_partitions(count, meta=frame)), statistics(table))
    assert sum(reads) == len(table)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as c,
        Client(c) as client,
    ):
        yield client


@pytest.mark.slow
def test_a_worker_that_is_stopped_midway(client, tmp_path):
    def read(block, block_id):
        # The worker that first gets the tenth block dies, and its finished work with it.
        with open(tmp_path / "reads", "a") as log:
            print(os.getpid(), file=log)
        if block_id[0] == 10 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            os._exit(1)
        time.sleep(0.01)
        return block

    blocks = da.from_array(X, (50, 3)).map_blocks(read, meta=X[:0])
    assert_same(ni.sufficient_stats(blocks, Y, folds=3), ni.sufficient_stats(X, Y, folds=3))
    readers = (tmp_path / "reads").read_text().split()
    assert len(readers) > blocks.numblocks[0]
    assert len(set(readers)) >= 2
    assert str(os.getpid()) not in readers


@pytest.mark.slow
def test_a_workers_error_gives_the_row_in_the_whole(client):
    frame = dd.from_pandas(FRAME.assign(b=FRAME["b"].mask(FRAME.index == 1077)), npartitions=5)
    with pytest.raises(ValueError, match=r"in 'b', first in row 1077\."):
        ni.sufficient_stats(frame[["a", "b"]], frame["y"])
