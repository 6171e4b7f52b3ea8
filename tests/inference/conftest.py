import pytest

from smtrace.runtime import double_precision


@pytest.fixture
def x64():
    with double_precision():
        yield
