"""BLAS gets its threads back, however calls overlap or fail."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from numpyro_immersion.threads import limit_blas, map_on_cores


def test_overlapping_limits_restore_the_users_setting():
    with threadpool_limits(2):
        before = threadpool_info()
        first, second = limit_blas(), limit_blas()
        assert first.__enter__() == second.__enter__()
        first.__exit__(None, None, None)
        assert threadpool_info() != before
        second.__exit__(None, None, None)
        assert threadpool_info() == before


def test_a_failure_restores_it_too():
    with threadpool_limits(2):
        before = threadpool_info()
        with pytest.raises(ZeroDivisionError):
            map_on_cores(lambda k: 1 / k, [2, 1, 0])
        assert threadpool_info() == before
