"""Choosing which cases of a test are worth the simulated GPU's time."""

import pytest


def simulating(chosen, cases):
    """`cases` as parameters, of which all but the `chosen` ones need a real GPU."""
    assert all(case in cases for case in chosen)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=pytest.mark.gpu if case in chosen else pytest.mark.gpu(only="real"),
        )
        for case in cases
    ]
