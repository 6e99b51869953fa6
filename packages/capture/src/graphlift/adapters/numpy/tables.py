"""What NumPy's functions do. It has no schemas, so these tables say, and tests hold them to it.

A name stands for the function, and for an array's method or attribute of that name.
"""

from __future__ import annotations


def _counted(table: dict[int, str]) -> dict[str, int]:
    return {name: count for count, names in table.items() for name in names.split()}


# The result's metadata follows from the arguments' metadata. The key is how many leading arguments
# are only data: an array or a changing number after those may decide the shape.
STATIC = _counted(
    {
        0: "arange bartlett blackman diag_indices empty eye hamming hanning identity indices "
        "kaiser ones tri tril_indices triu_indices zeros fft.fftfreq fft.rfftfreq",
        1: "T mT all amax amin angle any argmax argmin argpartition argsort around array "
        "array_split asanyarray asarray ascontiguousarray asfortranarray astype average block "
        "broadcast_to column_stack concat concatenate conj conjugate copy count_nonzero cumprod "
        "cumsum cumulative_prod cumulative_sum diag diagflat diagonal diff dsplit dstack ediff1d "
        "empty_like expand_dims fix flatten flip fliplr flipud gradient hsplit hstack i0 imag "
        "iscomplex isneginf isposinf isreal item lexsort matrix_transpose max mean median min "
        "moveaxis nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian "
        "nanmin nanprod nanstd nansum nanvar ones_like packbits pad partition permute_dims prod "
        "ptp ravel real repeat reshape resize roll rollaxis rot90 round sinc sort split stack std "
        "sum swapaxes tile tolist trace transpose tril triu unpackbits unravel_index unstack "
        "unwrap vander var view vsplit vstack zeros_like squeeze cov corrcoef ravel_multi_index "
        "lib.stride_tricks.sliding_window_view "
        "fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 "
        "fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.fftshift fft.ifftshift "
        "linalg.cholesky linalg.det linalg.diagonal linalg.eigh linalg.eigvalsh linalg.inv "
        "linalg.matrix_norm linalg.matrix_power linalg.matrix_transpose linalg.multi_dot "
        "linalg.norm linalg.pinv linalg.qr linalg.slogdet linalg.svd linalg.svdvals "
        "linalg.tensorinv linalg.trace linalg.vector_norm",
        2: "allclose append array_equal array_equiv choose convolve correlate cross digitize dot "
        "full_like geomspace inner isclose isin kron linspace logspace outer percentile polyval "
        "quantile searchsorted take take_along_axis tensordot trapezoid vdot linalg.cross "
        "linalg.matmul linalg.outer linalg.solve linalg.tensordot linalg.vecdot",
        3: "clip interp select",
        32: "atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid",
    }
)

# The result's sizes depend on data. Its type, dtype and rank don't.
SIZED_BY_DATA = frozenset(
    "argwhere compress delete extract flatnonzero insert intersect1d ix_ nonzero "
    "setdiff1d setxor1d trim_zeros union1d unique unique_all unique_counts unique_inverse "
    "unique_values where".split()
)
# Even the result's type, dtype or rank depends on data.
TYPED_BY_DATA = frozenset(
    "bincount histogram histogram2d nanpercentile nanquantile polyfit real_if_close roots "
    "emath.arccos emath.arcsin emath.log emath.log10 emath.log2 emath.power emath.sqrt "
    "linalg.cond linalg.eig linalg.eigvals linalg.lstsq linalg.matrix_rank".split()
)

# These change their first argument.
WRITING_FUNCTIONS = frozenset("copyto fill_diagonal place put put_along_axis putmask".split())
WRITING_METHODS = frozenset({"fill", "partition", "put", "sort"})

# Keywords that are only data, in whichever function has them.
DATA_KEYWORDS = tuple(
    "out where initial weights aweights fweights fill_value min max a_min a_max prepend append "
    "constant_values default nan posinf neginf rtol atol dx left right sorter mean".split()
)

METADATA = {
    **dict.fromkeys(("shape", "ndim", "size", "strides", "nbytes"), "shape"),
    **dict.fromkeys(("dtype", "itemsize", "device", "iscomplexobj", "isrealobj"), "element"),
}

# Methods of Generator and RandomState, by how many parameters of the distribution come before size.
DRAWS = _counted(
    {
        0: "rand randn random random_sample standard_cauchy standard_exponential standard_normal",
        1: "chisquare choice dirichlet exponential geometric logseries pareto permuted poisson "
        "power rayleigh standard_gamma standard_t weibull zipf",
        2: "beta binomial f gamma gumbel integers laplace logistic lognormal multinomial "
        "multivariate_normal negative_binomial noncentral_chisquare normal randint uniform "
        "vonmises wald",
        3: "hypergeometric noncentral_f triangular",
    }
)
DRAW_KEYWORDS = tuple("low high loc scale lam mean sigma cov p n df shape a b out".split())
