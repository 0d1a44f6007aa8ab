"""Every test in this folder runs on a folder, and on PostgreSQL with a Chroma server."""

from functools import partial

import pytest


@pytest.fixture(params=["folder", "servers"])
def open_index(request, open_index):
    if request.param == "folder":
        return open_index
    return partial(open_index, **request.getfixturevalue("cluster"))


@pytest.fixture(params=["exact", "chroma"])
def plan(request):
    return request.param
