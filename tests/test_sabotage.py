"""The tests can fail: with capture switched off, none of them passes."""

import pytest
from sabotage import survivors

OF_CAPTURE = [
    "packages/capture/tests",
    "tests/background/test_background_backends.py",
    "tests/backends",
    "tests/fuzz",
    "tests/pytorch",
    "tests/semantics",
    "tests/stress/test_hostile_text.py",
    "tests/test_backend_contract.py",
    "tests/test_both_arms.py",
    "tests/test_cache_misses.py",
    "tests/test_changing_values.py",
    "tests/test_compile.py",
    "tests/test_dynamic_sizes.py",
    "tests/test_export.py",
    "tests/test_facts.py",
    "tests/test_forbid_capture.py",
    "tests/test_long_loops.py",
    "tests/test_never_slower.py",
    "tests/test_numpy_programs.py",
    "tests/test_other_libraries.py",
    "tests/test_replaced_arrays.py",
    "tests/test_result_types.py",
    "tests/test_saving.py",
    "tests/test_shape_rules.py",
    "tests/test_shared_state.py",
    "tests/test_subgraphs.py",
    "tests/test_summaries.py",
    "tests/test_verify.py",
    "tests/test_warm_errors.py",
]

pytestmark = pytest.mark.own_process


def test_no_test_of_capture_passes_with_capture_off(tmp_path):
    assert survivors("capture", OF_CAPTURE, tmp_path) == []
