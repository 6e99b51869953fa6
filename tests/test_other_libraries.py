"""Programs of the kinds that other libraries' code and tests are made of."""

import sys
import warnings
from unittest.mock import ANY

import pytest
from harness import like_plain

import graphlift

np = pytest.importorskip("numpy")

RECORD = np.dtype([("a", int)])
DIVISORS = [(np.array([value]),) for value in (1.0, 2.0, 0.0, 1.0, 0.0)]


def test_recorded_warnings_are_there_right_after_the_operation():
    def counts(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            before = len(caught)
            1 / x
            return before, len(caught), [str(one.message) for one in caught]

    like_plain(counts, DIVISORS)


@pytest.mark.filterwarnings("always")
def test_a_warning_goes_where_the_program_has_just_sent_it():
    def recorded(x):
        with warnings.catch_warnings(record=True) as caught:
            1 / x
        return len(caught)

    def shown(x):
        seen, old = [], warnings.showwarning
        warnings.showwarning = lambda message, *rest: seen.append(str(message))
        1 / x
        warnings.showwarning = old
        return seen

    like_plain(recorded, DIVISORS)
    like_plain(shown, DIVISORS)


@pytest.mark.parametrize("spelling", ["a4", "(2)f4,", "f4", "M8[s]"])
def test_a_spelling_of_a_dtype_warns_on_every_call(spelling):
    like_plain(lambda: np.dtype(spelling), warns=True, may_raise=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_renaming_fields_changes_that_dtype_alone():
    def renamed(table):
        made = np.dtype([("a", int)])
        before = made.names, table.dtype.names
        made.names = table.dtype.names = ["b"]
        return before, made, table["b"]

    like_plain(renamed, lambda call: (np.zeros(2, [("a", int)]),), compiled_calls=ANY)


def test_a_list_that_an_operation_gives_back_is_the_same_list():
    like_plain(lambda items: np.diff(items, n=0) is items, [([1, 2],)] * 3)


def test_a_c_type_may_find_attributes_in_its_own_way():
    blas = pytest.importorskip("scipy.linalg.blas")
    like_plain(lambda gemm: gemm.typecode, [(blas.get_blas_funcs("gemm"),)] * 3)


def test_a_fitted_model_predicts():
    model = pytest.importorskip("sklearn.linear_model").Ridge().fit(np.eye(3), np.arange(3.0))
    like_plain(lambda x: model.predict(x), lambda call: (np.eye(3) * call,), plain_calls=ANY)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_callee_at_a_break_sees_the_variables_of_its_callers():
    @graphlift.disable
    def variables(depth):
        return [sys._getframe(depth).f_locals.get(name) for name in "abxy"]

    def inner(a):
        b = a + 1  # noqa: F841
        try:
            raise KeyError
        except KeyError:
            return np.asarray(np.bmat("a, b")), variables(2), variables(3)

    def outer(x):
        y = x * 2
        return np.asarray(np.r_["x, y"]), inner(y), variables(2)

    like_plain(outer, [(np.ones((1, 1)),)] * 3)


def test_a_python_function_that_a_c_type_holds_has_its_closure():
    like_plain(lambda: np.random.SeedSequence(1).generate_state(2))


def test_a_new_array_has_the_very_dtype_that_it_was_given():
    like_plain(
        lambda dtype: (graphlift.graph_break(), np.zeros(2, dtype).dtype is dtype),
        lambda call: (np.dtype([("a", int)]),) if call < 2 else (RECORD,),
        calls=4,
    )


def test_an_array_that_only_a_variable_holds_can_be_resized():
    def grown(x):
        y = x + 1
        y.resize(5)
        return y

    retreats = sys.version_info >= (3, 14)  # There, CPython must start the function again.
    like_plain(grown, [(np.ones(2),)] * 3, plain_calls=3, compiled_calls=0 if retreats else 2)
    like_plain(lambda x: grown(x) * 2, [(np.ones(2),)] * 3, plain_calls=retreats)


def test_a_dtype_may_lack_an_attribute_of_its_class():
    like_plain(lambda dtype: hasattr(dtype, "na_object"), [(np.dtypes.StringDType(),)] * 3)
