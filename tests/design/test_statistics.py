"""Sufficient statistics from every kind of input, against NumPy's covariance of the whole table."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import numpyro_immersion as ni
from numpyro_immersion.design import streaming
from numpyro_immersion.design.statistics import fold_labels


def simulate(n=200, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + rng.normal(size=n), rng.integers(0, 4, n) / 2


def chunks(edges, *arrays):
    for first, last in pairwise([0, *edges, None]):
        yield tuple(array[first:last] for array in arrays)


def check(stats, X, y, weights=None, tolerance=1e-11):
    rows = np.column_stack([np.asarray(X, float), y])
    weights = np.ones(len(rows)) if weights is None else weights
    origin = rows[weights.argmax()]
    expected = np.cov((rows - origin).T, aweights=weights, ddof=0) * weights.sum()
    spread = np.sqrt(expected.diagonal()) + (expected.diagonal() == 0)
    assert stats.n == np.count_nonzero(weights)
    assert stats.weight == pytest.approx(weights.sum())
    assert_allclose(stats.mean, np.average(rows, 0, weights), rtol=1e-12, atol=1e-12)
    assert abs((stats.cross_products - expected) / spread / spread[:, None]).max() < tolerance


def check_folds(stats, X, y, labels, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    check(stats, X, y, weights, **options)
    for fold, label in zip(stats.folds, np.unique(labels[weights > 0]), strict=True):
        check(fold, X, y, weights * (labels == label), **options)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 60), max_size=8), st.sampled_from([1, 4, 25, 80]), st.integers(2, 7))
def test_any_chunking_gives_the_same_statistics_and_folds(edges, p, folds):
    X, y, weights = simulate(60, p)
    stats = ni.sufficient_stats(chunks(sorted(edges), X, y, weights), folds=folds, seed=3)
    labels = fold_labels(folds, 60, 3)
    check_folds(stats, X, y, labels, weights)
    assert np.ptp(np.bincount(labels)) <= 1
    assert (labels != fold_labels(folds, 60, 4)).any()


def test_folds_of_the_users_own():
    X, y, _ = simulate()
    labels = np.repeat(list("dcba"), 50)
    check_folds(ni.sufficient_stats(chunks([30, 120], X, y), folds=labels), X, y, labels)


@pytest.mark.parametrize("order", "CF")
def test_large_shifted_columns_on_two_threads(order):
    X, y, weights = simulate(60_000, 10)
    X = np.array(np.column_stack([X + 1e8, np.full(len(X), 0.1)]), order=order)
    with threadpool_limits(2):
        before = threadpool_info()
        stats = ni.sufficient_stats(X, y, weights=weights + 1)
        assert threadpool_info() == before
    check(stats, X, y, weights + 1, tolerance=1e-9)
    assert not stats.matrix[10].any()


def test_outliers_of_negligible_weight_cost_no_digits():
    X, y, _ = simulate()
    X[0], weights = 1e9, np.r_[1e-30, np.ones(199)]
    check(ni.sufficient_stats(X, y, weights=weights), X, y, weights)


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool"])
def test_a_memory_mapped_array_is_never_loaded_whole(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(streaming, "CHUNK_ENTRIES", 2**17)
    X, y, _ = simulate(50_000, 20)
    np.save(tmp_path / "X.npy", (100 * X.clip(min=0)).astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    stats = ni.sufficient_stats(mapped, y, folds=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    check_folds(stats, mapped, y, fold_labels(3, len(y), 0))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(("n", "cut"), [(400, 2.0), (400, 0.0), (30, 2.0)])
def test_sparse_matrices_with_a_shifted_and_a_constant_column(kind, n, cut):
    X, y, weights = simulate(n, 60)
    X = np.column_stack([X[:, 0] + 1e8, np.full(n, 0.1), X * (cut < X)])
    stats = ni.sufficient_stats(kind(X), y, weights=weights, folds=2)
    check_folds(stats, X, y, fold_labels(2, n, 0), weights, tolerance=1e-7)
    assert not stats.cross_products[1].any()


def test_a_sparse_matrix_stays_sparse():
    X = sparse.random_array((100_000, 300), density=0.002, rng=0)
    tracemalloc.start()
    stats = ni.sufficient_stats(X, X @ np.ones(300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 300 / 10
    assert_allclose(np.linalg.solve(stats.matrix[:-1, :-1], stats.matrix[-1, :-1]), 1)


def factor_frame():
    X, y, _ = simulate(90, 1)
    size = pd.Categorical(np.repeat(["high", "mid", "low"], 30), ["none", "low", "mid", "high"])
    town = np.repeat(list("cdbdacbcd"), 10)
    return pd.DataFrame({"town": town, "x": X[:, 0], "size": size, "flag": y > 0}), y


@pytest.mark.parametrize("edges", [[], [10, 20, 45], [1, 2, 3, 40, 50], [55]])
def test_levels_that_differ_between_chunks(edges):
    frame, y = factor_frame()
    expected = pd.get_dummies(
        frame.assign(size=frame["size"].cat.remove_unused_categories()), drop_first=True
    )
    stats = ni.sufficient_stats(chunks(edges, frame, y), folds=3)
    assert stats.names == list(expected)
    check_folds(stats, expected, y, fold_labels(3, 90, 0))


def test_sites_pool_across_reference_levels_and_column_orders():
    y = simulate(8)[1]
    frame = pd.DataFrame({"town": list("acacbcbc"), "x": y**2})
    sites = [(frame[:4], y[:4]), (pl.DataFrame(frame[4:].to_dict("list"))["x", "town"], y[4:])]
    pooled = sum(ni.sufficient_stats(*site) for site in sites)
    assert pooled.names == ["x", "town_b", "town_c"]
    check(pooled, pd.get_dummies(frame, drop_first=True), y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="x"), "different columns: 'x'"),
        (lambda frame: frame.assign(town=1.0), "different columns: 'town'"),
        (lambda frame: frame.assign(town="A"), "differ only in case"),
        (lambda frame: frame.assign(town=[None] + ["a"] * 89), "'town'.*first in row 90"),
    ],
)
def test_mismatched_chunks_are_refused(change, message):
    frame, y = factor_frame()
    with pytest.raises(ValueError, match=f"starts at row 90: .*{message}"):
        ni.sufficient_stats([(frame, y), (change(frame), y)])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_missing_values_are_found_by_their_row_in_the_whole(kind, value):
    X, y, _ = simulate()
    X[[137, 139], 2] = value
    for edges in [], [100], [136, 140]:
        with pytest.raises(ValueError, match=r"X has 2 missing .* in '2', first in row 137\."):
            ni.sufficient_stats((kind(a), b) for a, b in chunks(edges, X, y))
    with pytest.raises(ValueError, match=r"y has 2 missing .* first in row 137\."):
        ni.sufficient_stats(chunks([100], X[:, :2], X[:, 2]))


def test_bad_calls():
    X, y, _ = simulate()
    for arguments, options, message in [
        ((X,), {}, "y is missing"),
        ((X.tolist(),), {}, "y is missing"),
        ((iter([]),), {}, "no rows"),
        (([(X, y)],), {"weights": y}, "weights go in each chunk"),
        ((X, y[1:]), {}, "one value for each row"),
        ((X * 1e200, y), {}, "Rescale"),
        ((X, y), {"weights": y}, "not be negative"),
        ((X, y), {"weights": 0 * y}, "not all be zero"),
        ((X, y), {"folds": 1}, "at least 2"),
        ((X, y), {"folds": 201}, "from 2 to the 200 rows"),
        ((X, y), {"folds": 10**12}, "from 2 to the 200 rows"),
        ((X, y), {"folds": [0, 1]}, "only 2 labels"),
        ((X, y), {"folds": [0, 1] * 101}, "each of the 200 rows"),
        ((sparse.eye_array(10**5, 20_000), np.ones(10**5)), {}, "past the limit"),
        ((sparse.eye_array(50_000), np.ones(50_000)), {}, "20.0 GB"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.sufficient_stats(*arguments, **options)


def test_saved_statistics_come_back_and_pool(tmp_path):
    frame, y = factor_frame()
    frame = frame.rename(columns={"x": "dose/kg µ"})
    stats = ni.sufficient_stats(frame, y, folds=2)
    stats.save(tmp_path / "site.nc")
    loaded = ni.SufficientStats.load(tmp_path / "site.nc")
    assert loaded.coding == stats.coding
    for a, b in zip([loaded, *loaded.folds], [stats, *stats.folds], strict=True):
        assert (a.n, a.weight) == (b.n, b.weight)
        assert_array_equal(np.vstack([a.mean, a.matrix]), np.vstack([b.mean, b.matrix]))
    assert_allclose((loaded + stats).folds[1].matrix, 2 * stats.folds[1].matrix)
    with pytest.raises(ValueError, match="format 2"):
        ni.SufficientStats.from_dataset(stats.to_dataset().assign_attrs(sufficient_stats_format=2))
    with pytest.raises(ValueError, match="not sufficient statistics"):
        ni.SufficientStats.from_dataset(xr.Dataset())


def test_a_file_of_few_rows_warns_and_holds_only_their_cross_products(tmp_path):
    X, y, _ = simulate(6, 20)
    X *= np.geomspace(1e-9, 1e9, 20)
    with pytest.warns(ni.ImmersionWarning, match="only 6 rows"):
        ni.sufficient_stats(X, y).save(tmp_path / "few.nc")
    loaded = ni.SufficientStats.load(tmp_path / "few.nc")
    check(loaded, X, y)
    shuffled = ni.sufficient_stats(X[::-1], y[::-1]).to_dataset()["matrices"].values
    assert abs((loaded.matrix - shuffled) / abs(shuffled).max(axis=0)).max() < 1e-9
