"""PyTorch's own tests of a backend, from the installed torch. With TUTTI_TEST_SLOW it runs all
that need no GPU, and otherwise every fifth."""

import importlib
import multiprocessing
import os
import sys
import tempfile
from types import SimpleNamespace

import pytest
from torch.testing._internal import common_distributed, common_utils

RANKS = 4
MODULE = "torch.testing._internal.distributed.distributed_test"
CANNOT_PASS = {
    "test_ddp_logging_data_cpu": 'torch names any outside backend "custom"',
    "test_monitored_barrier_": "it expects Gloo's own sentences",
}


def load_as(name):
    """Its tests are skipped by the backend's name, so it is loaded as one that has them."""
    os.environ.update(BACKEND=name, WORLD_SIZE=str(RANKS), TEMP_DIR=tempfile.gettempdir())
    spec = importlib.util.find_spec(MODULE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.BACKEND = os.environ["BACKEND"] = "tutti"
    del os.environ["WORLD_SIZE"]
    return module


def make_case(module, names):
    class Case(module.TestDistBackend, module.DistributedTest._DistTestBase):
        world_size = RANKS

        def _test_accumulate_gradients_no_sync(self, *arguments, **options):
            module.BACKEND = "gloo"  # It chooses its model by this. The group is already tutti's.
            super()._test_accumulate_gradients_no_sync(*arguments, **options)

        def setUp(self):
            for prefix, reason in CANNOT_PASS.items():
                if self._testMethodName.startswith(prefix):
                    pytest.xfail(reason)
            super().setUp()
            common_utils.SEED = 1234
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("WORLD_SIZE", str(RANKS))
                patch.setenv("BACKEND", "mpi")  # Otherwise some tests want 8 ranks.
                patch.setitem(sys.modules, MODULE, module)  # For pickle.
                self._start_processes(multiprocessing.get_context("fork").Process)

    for name in dir(Case):
        if name.startswith("test_") and name not in names:
            setattr(Case, name, SimpleNamespace(__wrapped__=None))  # Its setUp reads one of them.
    return Case


def runnable(module):
    tests = vars(module.DistributedTest._DistTestBase).items()
    return {n for n, t in tests if n.startswith("test_") and not hasattr(t, "__unittest_skip__")}


for features in common_distributed.DistTestCases.backend_feature.values():
    features.add("tutti")
as_gloo, as_mpi = load_as("gloo"), load_as("mpi")
everything = sorted(runnable(as_gloo) | runnable(as_mpi))
chosen = set(everything if "TUTTI_TEST_SLOW" in os.environ else everything[::5])
TestAsGloo = make_case(as_gloo, chosen & runnable(as_gloo))
TestAsMpi = make_case(as_mpi, chosen - runnable(as_gloo))
