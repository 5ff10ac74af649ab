"""The runner: its figures against closed forms, and that workers and interruptions change none."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from time import perf_counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.studies import Named, Pipeline, RandomDesign, Setting, run
from numpyro_immersion.studies.checkpoint import digest
from numpyro_immersion.studies.data import simulate
from numpyro_immersion.studies.tally import ratio

SMALL = {"small": Setting(RandomDesign(40, 4), [1, -1])}
TWO = SMALL | {"other": Setting(RandomDesign(30, 3, 0.5), [2], "skewed")}
CALLS = {"made": 0, "allowed": np.inf}


def z_interval(data, z=1.96):
    """Least squares with sigma known to be 1."""
    X = data.table.values - data.table.values.mean(axis=0)
    inverse = np.linalg.inv(X.T @ X)
    fit, half = inverse @ X.T @ data.y, z * np.sqrt(inverse.diagonal())
    return pd.DataFrame({"lower": fit - half, "upper": fit + half, "selected": abs(fit) > half})


def interruptible(data):
    if CALLS["made"] >= CALLS["allowed"]:
        raise KeyboardInterrupt
    CALLS["made"] += 1
    return z_interval(data)


def assert_same(first, second):
    times = ["seconds", "seconds_mcse", "median_seconds"]
    xr.testing.assert_identical(first.drop_vars(times), second.drop_vars(times))


def test_the_figures_match_their_closed_forms():
    X = RandomDesign(60, 4, 0.6)(0)
    setting = Setting(X, [1, -2], in_standard_errors=True)
    methods = {"narrow": partial(z_interval, z=1.0), "wide": partial(z_interval, z=2.0)}
    study = run({"a": setting}, methods, 300, reference="wide")
    narrow, level = study.sel(setting="a", procedure="narrow"), 2 * stats.norm.cdf(1) - 1
    error = np.sqrt(level * (1 - level) / 300)
    np.testing.assert_allclose(narrow["coverage"], level, atol=3.5 * error)
    np.testing.assert_allclose(narrow["coverage_mcse"], error, rtol=0.1)
    effects = np.array([1, 2, 0, 0])
    power = stats.norm.sf(1 - effects) + stats.norm.sf(1 + effects)
    np.testing.assert_allclose(narrow["selected"], power, atol=3.5 * np.sqrt(0.25 / 300))
    np.testing.assert_allclose(
        narrow["length"], 2 * np.linalg.inv(59 * np.cov(X.T)).diagonal() ** 0.5
    )
    np.testing.assert_allclose(narrow["relative_length"], 0.5)
    assert narrow["inclusion"].isnull().all()


def test_an_average_over_coefficients_that_miss_together_is_no_surer_than_one():
    def all_or_none(data):
        lower = data.beta - 1 + 2 * (data.y[0] > data.linear_predictor[0])
        return pd.DataFrame({"lower": lower, "upper": lower + 2, "selected": [1, 0, 1, 1]})

    study = run(SMALL, {"m": all_or_none}, 50).squeeze()
    np.testing.assert_allclose(study["mean_coverage_mcse"], study["coverage_mcse"][0])
    assert study["joint_coverage"] == study["coverage"][0]
    np.testing.assert_allclose(study["false_share"], 2 / 3)
    np.testing.assert_allclose(study["mean_selected"], [0.75, 0.5, 1])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(-100, 100), min_size=2, max_size=30), st.floats(0.1, 10))
def test_a_ratio_to_a_constant_has_the_standard_error_of_a_mean(values, constant):
    value, error = ratio(np.array(values), np.full(len(values), constant))
    assert value == pytest.approx(np.mean(values) / constant, abs=1e-9)
    assert error == pytest.approx(np.std(values, ddof=1) / len(values) ** 0.5 / constant, abs=1e-9)


@pytest.mark.parametrize(
    ("response", "law"),
    [
        ("normal", stats.norm()),
        ("heavy_tailed", stats.t(3, scale=3**-0.5)),
        ("skewed", stats.expon(-1)),
    ],
)
def test_errors_follow_their_law(response, law):
    setting = Setting(RandomDesign(20_000, 3, 0.7), [1], response, sigma=3, intercept=5)
    data = simulate(setting, np.random.SeedSequence(0), 0.95)
    assert stats.kstest((data.y - 5 - data.X[:, 0]) / 3, law.cdf).pvalue > 0.001
    np.testing.assert_allclose(np.cov(data.X.T)[0], [1, 0.7, 0.49], atol=0.04)


def test_heteroscedastic_errors_grow_with_the_first_predictor():
    setting = Setting(RandomDesign(50_000, 2), [], "heteroscedastic")
    data = simulate(setting, np.random.SeedSequence(0), 0.95)
    np.testing.assert_allclose(np.polyfit(data.X[:, 0] ** 2, data.y**2, 1), [0.8, 0.2], atol=0.06)


def test_a_post_selection_method_is_scored_against_the_selected_model():
    """The second predictor is mostly left out, and the first takes up its effect."""

    def selective(data):
        return ni.selective.intervals(data.X, data.y, 3.0, sigma=1, method="split", seed=data.seed)

    def against_the_full_model(data):
        return pd.DataFrame(selective(data)[["lower", "upper"]].to_dict())

    setting = Setting(RandomDesign(200, 2, 0.6), [2, 0.6])
    first = run({"a": setting}, {"own": selective, "full": against_the_full_model}, 60)
    coverage = first["coverage"].isel(setting=0, coefficient=0)
    assert coverage.sel(procedure="own") > 0.85
    assert coverage.sel(procedure="full") < 0.5


def test_one_fit_gives_several_outputs_and_maps_share_a_sample():
    seen = []

    def spy(data):
        seen.append((data.dense(50), data.dense(50), data.clock() - perf_counter()))
        return ni.summary(ni.immerse(data.dense(50), penalty="mcp"))

    methods = {
        "lasso": Pipeline(calibration=["general", "none"], regions=["max"], draws=50),
        "mcp": Pipeline("mcp", draws=50),
        "by hand": spy,
        "a trace": lambda data: ni.immerse(data.dense(50), penalty="mcp"),
        "named": Named("least_squares", draws=40),
        "selective": "polyhedral",
    }
    study = run(SMALL, methods, 3).squeeze()
    outputs = ["lasso/general", "lasso/none", "lasso/max region", *list(methods)[1:]]
    assert list(study["procedure"]) == outputs
    assert all(first is second and saved > 0 for first, second, saved in seen)
    lengths = study["length"].to_pandas()
    np.testing.assert_allclose(lengths.loc["mcp"], lengths.loc["by hand"])
    np.testing.assert_allclose(lengths.loc["mcp"], lengths.loc["a trace"])
    assert lengths.loc["lasso/max region"].isna().all()
    assert study["radius"].sel(procedure="lasso/max region") > 0
    assert (study["seconds"] > 0).all()


def test_rows_are_matched_by_name(tmp_path):
    X = pd.DataFrame(RandomDesign(40, 3)(0), columns=["z", "a", "m"])

    def backwards(data):
        return z_interval(data).set_axis(X.columns)[::-1]

    study = run({"a": Setting(X, [3, 0, -3])}, {"plain": z_interval, "named": backwards}, 5)
    assert list(study["coefficient"]) == ["z", "a", "m"]
    np.testing.assert_array_equal(*study["coverage"][0])
    study.to_netcdf(tmp_path / "study.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "study.nc"), study)


def test_a_settings_data_do_not_depend_on_the_rest_of_the_study():
    alone = run(SMALL, {"z": z_interval}, 10)
    among = run(dict(reversed(TWO.items())), {"first": interruptible, "z": z_interval}, 10)
    assert_same(alone, among.sel(setting=["small"], procedure=["z"]))
    assert not alone["length"].equals(run(SMALL, {"z": z_interval}, 10, seed=1)["length"])


def digest_of_a_study():
    frame = ni.datasets.diabetes()[0]
    return digest([lambda x: x in {"a", "b", "c"} or frame, Pipeline(ni.penalties.MCP())])


def dask_client():
    from distributed import Client

    return Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        partial(ThreadPoolExecutor, 2),
        partial(ProcessPoolExecutor, 1, get_context("spawn")),
        dask_client,
    ],
    ids=["threads", "processes", "dask"],
)
def test_an_executor_gives_the_serial_numbers(start):
    methods = {"pipeline": Pipeline(draws=39), "named": Named("least_squares", 40)}
    with start() as executor:
        parallel = run(SMALL, methods, 10, executor=executor)
        # A checkpoint must be recognised in another process.
        assert executor.submit(digest_of_a_study).result() == digest_of_a_study()
    assert_same(parallel, run(SMALL, methods, 10))


@pytest.mark.parametrize("threads", [False, True])
def test_an_interrupted_study_resumes_and_extends(tmp_path, monkeypatch, threads):
    path, methods = tmp_path / "new" / "study", {"z": interruptible}
    monkeypatch.setitem(CALLS, "made", 0)
    monkeypatch.setitem(CALLS, "allowed", 18)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        run(TWO, methods, 10, checkpoint=path, executor=pool if threads else None)
    (path / "set-cut-short.partial").write_text('["other", 8, {"z": [{"z"')
    CALLS["allowed"] = np.inf
    resumed = run(TWO, methods, 10, checkpoint=path)
    assert CALLS["made"] == 20
    extended = run(TWO, methods, 12, checkpoint=path)
    assert_same(run(TWO, methods, 10, checkpoint=path), resumed)
    assert CALLS["made"] == 24
    assert_same(resumed, run(TWO, methods, 10))
    assert_same(extended, run(TWO, methods, 12))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"coverage": 0.9}, "coverage"),
        ({"settings": {"small": Setting(RandomDesign(40, 4), [1, -2])}}, "setting small"),
        ({"settings": TWO}, "setting other"),
        ({"methods": {"z": lambda data: z_interval(data, 1.5)}}, "method z"),
    ],
)
def test_a_checkpoint_of_another_study_is_refused_untouched(tmp_path, change, named):
    path = tmp_path / "study"
    study = {"settings": SMALL, "methods": {"z": lambda data: z_interval(data, 2.5)}}
    run(**study, replications=2, checkpoint=path)
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.raises(ValueError, match=f"different study.*{named}"):
        run(**study | change, replications=2, checkpoint=path)
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_a_file_or_folder_that_is_no_checkpoint_is_refused_untouched(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    for checkpoint in path, tmp_path:
        with pytest.raises(ValueError, match="not the checkpoint"):
            run(SMALL, {"z": z_interval}, 2, checkpoint=checkpoint)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "my notes"


def test_a_digest_sees_every_value_and_a_functions_closure():
    X = np.zeros((2000, 3))
    assert digest(X) != digest(np.where(np.arange(2000)[:, None] == 1000, 1e-12, X))
    assert len({digest(Pipeline(ni.penalties.MCP(gamma))) for gamma in (3, 3, 4)}) == 2
    assert len({digest((lambda z: lambda data: z)(k)) for k in (1, 1, 2)}) == 2


def test_a_count_response_is_analysed_as_one():
    setting = Setting(RandomDesign(400, 2)(0), [0.5], "poisson", intercept=1)
    study = run({"a": setting}, {"pipeline": Pipeline(draws=99), "dense": "dense"}, 3).squeeze()
    X = np.c_[setting.design, np.ones(400)]
    errors = np.linalg.inv(X.T * np.exp(X @ [0.5, 0, 1]) @ X).diagonal()[:2] ** 0.5
    np.testing.assert_allclose(study["length"] / errors, 3.92, rtol=0.15)


def test_a_failure_stops_the_study_unless_it_is_to_be_counted(tmp_path):
    def fragile(data):
        if data.y[0] > 0:
            raise ArithmeticError("too large")
        return z_interval(data)

    study = partial(run, SMALL, {"m": fragile, "z": z_interval}, 20, checkpoint=tmp_path / "file")
    with pytest.warns(ni.ImmersionWarning, match=r"'m' failed on \d+ of 20.*too large"):
        counted = study(count_failures=True).squeeze()
    assert 0 < counted["failures"][0] < 20
    assert counted["failures"][1] == 0
    assert counted["coverage"].notnull().all()
    with pytest.raises(ArithmeticError) as raised:
        study()
    assert "of 'small'" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomDesign(10, 0), "positive whole"),
        (lambda: RandomDesign(10, 2, 1.0), "between -1 and 1"),
        (lambda: Setting(RandomDesign(10, 2), [1, 2, 3]), "only 2 columns"),
        (lambda: Setting(RandomDesign(10, 2), [np.nan]), "missing"),
        (lambda: Setting(RandomDesign(10, 2), [1], "cauchy"), "heavy_tailed"),
        (lambda: Setting(RandomDesign(10, 2), [1], sigma=0), "positive"),
        (lambda: Setting(RandomDesign(10, 2), [1], "poisson", in_standard_errors=True), "itself"),
        (lambda: Pipeline("ridge"), "Unknown penalty"),
        (lambda: Pipeline(options={"group": 1}), "does not take"),
        (lambda: run(SMALL, ["oracle"]), "Unknown method"),
        (lambda: run(SMALL, [z_interval]), "list of names"),
        (lambda: run(SMALL["small"], ["least_squares"]), "must be a dict"),
        (lambda: run(SMALL, ["least_squares"], 0), "at least 1"),
        (lambda: run(SMALL, ["least_squares"], coverage=95), "between 0 and 1"),
        (lambda: run(SMALL, ["least_squares"], reference="ols"), "reference must be"),
        (lambda: run(SMALL, ["least_squares"], executor=4), "executor must be"),
        (lambda: run(SMALL, {"m": lambda data: 1}), "must return a table"),
        (lambda: run(SMALL, {"m": lambda data: z_interval(data).rename({0: "q"})}), "not the coef"),
        (lambda: run({"a": Setting(RandomDesign(9, 2), [], "logistic")}, "split"), "Gaussian"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
