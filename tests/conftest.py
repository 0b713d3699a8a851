import os
import signal

# Before PyTorch loads: tests run side by side, and their subprocesses inherit this.
os.environ.update(
    OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", HF_HUB_OFFLINE="1", MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy"
)

import pytest

import sb3_composite
from sb3_composite.study.processes import get_process_context

# The first test that starts the fork server fixes what it preloads, so set the study's modules beforehand.
get_process_context()

# A shell starts a background job with Ctrl-C ignored, which the tests of Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["CompositeTD3", "TD3Delta", "MVETD3"])
def algo(request):
    return getattr(sb3_composite, request.param)
