"""Small seeded versions of the coverage claims, which examples/studies/ measures in full.

Each bound is the claim less three Monte Carlo errors.
"""

import numpy as np

from numpyro_immersion.studies import Pipeline, RandomDesign, Setting, run

SIGNALS = (-2, -1.5, 0.5, 1, 2)


def assert_covers(study, claim, variable="mean_coverage"):
    assert (study[variable] + 3 * study[f"{variable}_mcse"] >= claim).all()


def test_the_default_covers_correlated_signals_where_the_uncalibrated_interval_does_not():
    setting = Setting(RandomDesign(500, 20, 0.7), (1, -1) * 3)
    method = Pipeline(calibration=["general", "none"], regions=["max"], draws=199)
    study = run({"alternating": setting}, {"lasso": method}, 70).squeeze()
    assert_covers(study.sel(procedure="lasso/general"), 0.95)
    assert_covers(study.sel(procedure="lasso/max region"), 0.95, "joint_coverage")
    uncalibrated = study.sel(procedure="lasso/none", subset="signals")
    assert uncalibrated["mean_coverage"] + 3 * uncalibrated["mean_coverage_mcse"] < 0.95


def test_on_the_papers_design_the_default_selects_and_sharp_is_short():
    method = Pipeline(calibration=["general", "sharp", "debiased"], draws=399)
    settings = {"paper": Setting(RandomDesign(500, 20), SIGNALS)}
    study = run(settings, {"lasso": method}, 40, reference="lasso/debiased").squeeze()
    assert_covers(study, 0.95)
    general, sharp = study.sel(procedure="lasso/general"), study.sel(procedure="lasso/sharp")
    assert general["mean_selected"].sel(subset="signals") == 1
    assert general["mean_inclusion"].sel(subset="zeros") < 0.15
    assert general["false_share"] < 0.1
    assert sharp["relative_length"].sel(subset="all") < 0.92


def test_a_map_that_jumps_covers_weak_signals():
    weak = Setting(RandomDesign(500, 20), np.linspace(1, 4, 8), in_standard_errors=True)
    assert_covers(run({"weak": weak}, {"mcp": Pipeline("mcp", draws=199)}, 25), 0.95)


def test_logistic_and_poisson_regression_cover():
    design, truth = RandomDesign(300, 8), np.divide(SIGNALS, 4)
    settings = {name: Setting(design, truth, name) for name in ("logistic", "poisson")}
    assert_covers(run(settings, {"lasso": Pipeline(draws=199)}, 25), 0.95)


def test_robust_draws_cover_under_unequal_variances_where_the_default_does_not():
    settings = {"uneven": Setting(RandomDesign(200, 2), [1], "heteroscedastic")}
    methods = {
        str(robust): Pipeline(lam=0.05, draws=199, robust=robust) for robust in (False, True)
    }
    first = run(settings, methods, 70).isel(setting=0, coefficient=0)
    assert_covers(first.sel(procedure="True"), 0.95, "coverage")
    assert first["coverage"].sel(procedure="False") < 0.9


def test_a_wide_design_covers():
    settings = {"wide": Setting(RandomDesign(100, 200, 0.7)(0), SIGNALS)}
    study = run(settings, {"lasso": Pipeline(draws=39)}, 10)
    assert_covers(study.sel(subset="signals"), 0.92)
    assert_covers(study.sel(subset="zeros"), 0.94)
