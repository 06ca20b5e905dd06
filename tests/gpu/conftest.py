"""These tests need no Ray, and only those of whole jobs need pydantic."""

import pytest
import torch


@pytest.fixture
def ledger():
    """The stand-in GPU, and what it has counted."""
    if torch.cuda.is_available():
        pytest.skip("the stand-in is for a machine without a GPU")
    from standin import standin

    with standin() as counted:
        yield counted


@pytest.fixture
def gpu(request):
    """A real GPU where there is one, and otherwise the stand-in."""
    if not torch.cuda.is_available():
        request.getfixturevalue("ledger")
    return "cuda"
