"""Torch's calls as prims."""

from __future__ import annotations

import functools

import torch

from graphlift.adapters.torch import private, schemas
from graphlift.arrays.operations import OPERATORS, is_operator
from graphlift.arrays.spellings import COMMON, Spellings, spelling_of
from graphlift.ir import ArraySpec, Node, Prim
from graphlift.ir.prims import PRIMS, Trait

_TABLE = Spellings(
    "input:x self:x other:y exponent:y tensors:arrays dim:axis dims:axes keepdim:keepdims p:ord "
    "size:shape start_dim:start_axis end_dim:end_axis dim0:axis1 dim1:axis2 index:indices end:stop "
    "steps:num n:rows m:columns chunks:sections pad:widths normalized_shape:shape "
    "attn_mask:mask dropout_p:p",
    "layout requires_grad pin_memory memory_format generator alpha beta value rounding_mode "
    "unbiased ord output_size implicit",
    COMMON,
)
_add = _TABLE.add
for _name, _prim in OPERATORS.items():
    if _prim in PRIMS:
        _add(f"{_name} __{_name}__", _prim, " ".join(PRIMS[_prim].defaults))
        if len(PRIMS[_prim].defaults) == 2:
            _add(f"__r{_name}__", _prim, "y x")
_add("div true_divide __div__", "divide", "x y")
_add("clamp", "clip")
_add("[index]", "index", "x index ints_broadcast=False")
_add(
    "to type type_as float double half bfloat16 long int short bool byte char cpu cuda", "cast", "x"
)
_add("clone", "copy")
_add("rms_norm group_norm batch_norm instance_norm contiguous relu silu gelu")
_add("detach data dropout topk unflatten select narrow chunk linear addmm as_strided")
_add("softmax log_softmax", None, "x axis dtype")
_add("layer_norm", None, "x shape weight bias eps cudnn_enable")
_add("embedding", None, "weight indices padding_idx scale_grad_by_freq sparse")
_add("checkpoint")
_add("apply_function", "custom_gradient", "function body inputs")
_add("relu6 elu selu mish softplus hardtanh hardswish leaky_relu prelu", "activation")
_add("hardsigmoid log_sigmoid tril triu _transformer_encoder_layer_fwd", "activation")
_add("scatter scatter_add index_add index_put index_copy index_fill feature_dropout", "same_shape")
_add("requires_grad", "require_grad")
_add("squeeze_ unsqueeze_ t_ transpose_", "reshape_in_place")
_add("as_strided_scatter as_strided_copy", "as_strided")
_add("sum prod mean any all argmin argmax min max")
_add("amin", "min")
_add("amax", "max")
_add("logsumexp nansum nanmean median", "reduce")
_add("min.dim max.dim median.dim", "reduce_with_indices")
_add("min.other", "minimum")
_add("max.other", "maximum")
_add("std var", "reduce", "x axis unbiased keepdims")
_add("linalg_vector_norm linalg_norm norm", "reduce", "x ord axis keepdims")
_add("sort", "sort_with_indices", "x axis descending")
_add("argsort", None, "x axis descending")
_add("histc", "histogram")
_add("zeros ones empty rand randn", None, "*shape")
for _name in ("zeros", "ones", "empty"):
    _add(f"new_{_name}", _name, "like *shape")
_add("new_full", "full", "like shape fill_value")
_add("rand_like randn_like", None, "x")
_add("tensor as_tensor", "array", "x dtype")
_add("view", "reshape", "x *shape")
_add("expand", "broadcast_to", "x *shape")
_add("view_as reshape_as expand_as", "shape_as")
_add("flatten")
_add("unsqueeze", "expand_dims")
_add("permute t", "transpose", "x *axes")
_add("transpose swapdims", "swapaxes")
_add("movedim", "moveaxis")
_add("repeat", "tile", "x *counts")
_add("repeat_interleave", "repeat")
_add("unbind", "unstack")
_add("tensor_split", "split_at")
_add("split split_with_sizes", "split_by")
_add("cat", "concatenate")
_add("pad constant_pad_nd", "pad_from_last")
_add("gather index_select", None, "x axis indices")
_add("Tensor.where", "where", "x condition y")
_add("mm bmm mv", "matmul")
_add("baddbmm", "addmm")
_add("scaled_dot_product_attention", "attention", "query key value mask p is_causal")
_add("lstm gru rnn_tanh rnn_relu", "recurrent", "x state weights _ layers p train bidirectional")
for _rank in (1, 2, 3):
    _POOL, _RANK = "x kernel_size stride padding", f"rank={_rank}"
    _add(f"conv{_rank}d", "convolution")
    _add(
        f"conv_transpose{_rank}d",
        "transposed_convolution",
        "x weight bias stride padding output_padding groups dilation",
    )
    _add(f"max_pool{_rank}d", "max_pool", f"{_POOL} dilation ceil_mode {_RANK}")
    _add(f"avg_pool{_rank}d", "avg_pool", f"{_POOL} ceil_mode {_RANK}")
    _add(f"adaptive_avg_pool{_rank}d", "adaptive_avg_pool", f"x output_size {_RANK}")

# Operators with no prim of their own, whose rank is the same at all sizes.
_typed = _TABLE.add_typed
_typed(
    "H mH adjoint cdouble cfloat chalf new_tensor asarray view_as_real view_as_complex "
    "resolve_conj resolve_neg conj_physical alias atleast_1d atleast_2d atleast_3d block_diag "
    "broadcast_tensors cartesian_prod column_stack dstack row_stack meshgrid kron inner vdot ger "
    "addr addbmm bilinear cdist pdist dist cosine_similarity pairwise_distance trace "
    "allclose isin isreal isneginf isposinf bucketize searchsorted complex polar fill zero "
    "masked_scatter masked_select nonzero argwhere bincount _unique2 unique_dim unique_consecutive "
    "put index_reduce scatter_reduce slice_scatter select_scatter diagonal_scatter renorm "
    "bernoulli poisson normal uniform exponential geometric cauchy log_normal random "
    "alpha_dropout feature_alpha_dropout native_dropout rrelu celu threshold hardshrink softshrink "
    "native_batch_norm native_layer_norm native_group_norm embedding_bag _weight_norm "
    "grid_sampler affine_grid_generator pixel_shuffle pixel_unshuffle channel_shuffle im2col "
    "col2im lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _native_multi_head_attention "
    "cross_entropy_loss nll_loss nll_loss_nd mse_loss l1_loss smooth_l1_loss huber_loss kl_div "
    "binary_cross_entropy binary_cross_entropy_with_logits soft_margin_loss poisson_nll_loss "
    "margin_ranking_loss hinge_embedding_loss cosine_embedding_loss triplet_margin_loss "
    "multi_margin_loss multilabel_margin_loss ctc_loss stft istft inverse det logdet slogdet "
    "cholesky cholesky_solve cholesky_inverse matrix_exp pinverse linalg_matmul linalg_inv "
    "linalg_det linalg_slogdet linalg_cholesky linalg_cholesky_ex linalg_eigh linalg_eigvalsh "
    "linalg_eig linalg_eigvals linalg_qr linalg_svd linalg_svdvals linalg_pinv linalg_matrix_exp "
    "linalg_matrix_norm linalg_solve_triangular linalg_vecdot linalg_cross linalg_multi_dot "
    "fft_fftshift fft_ifftshift tensordot"
)
_typed("cummax cummin logcumsumexp glu mode nanmedian aminmax std_mean var_mean", "x axis")
_typed("diag diag_embed diagflat diagonal rot90 kthvalue", "x k")
_typed("take_along_dim", "x indices axis")
_typed("one_hot multinomial", "x length")
_typed("unfold", "x axis length stride")
_typed("quantile nanquantile", "x q axis")
_typed("hsplit vsplit dsplit", "x sections")
_typed("tril_indices triu_indices", "rows columns k")
_typed("randperm hann_window hamming_window fft_fftfreq fft_rfftfreq", "length")
_typed("randint randint_like", "start stop shape")
for _name in ("fft", "ifft", "rfft", "irfft"):
    _typed(f"fft_{_name} fft_{_name}2 fft_{_name}n", "x length axis")
for _name in ("nearest", "linear", "bilinear", "bicubic", "trilinear"):
    _typed(" ".join(f"upsample_{_name}{rank}d" for rank in (1, 2, 3)), "x output_size")
for _rank in (1, 2, 3):
    _typed(f"adaptive_max_pool{_rank}d", "x output_size")
    _typed(f"max_pool{_rank}d_with_indices", "x kernel_size stride padding dilation")


def prim_of(node: Node) -> Prim | None:
    (name, args), kwargs = spelling_of(node), node.kwargs
    packet = getattr(node.target, "overloadpacket", node.target)
    if type(packet) is private.OpOverloadPacket:
        name = private.qualified_name(packet).removeprefix("aten::")
        if "::" in name:
            return None
    name = name if name in _TABLE or name.endswith("__") else name.removesuffix("_")
    if name in ("equal", "copy") and not is_operator(node.target):
        return None  # They don't mean what NumPy's do.
    if name in ("min", "max", "median") and (len(args) > 1 or kwargs.keys() - {"input", "out"}):
        second = args[1] if len(args) > 1 else kwargs.get("other")
        name += ".other" if type(getattr(second, "example", None)) is ArraySpec else ".dim"
    elif name == "view":  # It fails where `reshape` would copy.
        kwargs = kwargs | {"copy": False}
    elif name == "where" and node.op == "call_method":
        name = "Tensor.where"
    elif _is_pointwise(name) and not _TABLE.spells(name):
        named = [value for key, value in kwargs.items() if key != "out"]
        name, args, kwargs = "map", [(*args, *named)], {}
    prim = _TABLE.bind(name, args, kwargs)
    if prim is None or _is_another_overload(prim):
        return None
    # Autograd checks each write, a number must fit the dtype, and ints can't be divided by zero.
    takes_number = any(type(part.example) is not ArraySpec for part in node.inputs)
    if takes_number or not node.is_pure or "rounding_mode" in prim.options:
        return prim._replace(traits=prim.traits & ~Trait.TOTAL)
    return prim


@functools.cache
def _is_pointwise(name: str) -> bool:
    tagged = any(torch.Tag.pointwise in one.tags for one in schemas.overloads(f"aten::{name}"))
    return (tagged and name != "conj_physical") or name in ("masked_fill", "isclose")


def _is_another_overload(prim: Prim) -> bool:
    if Trait.REDUCTION in prim.traits:  # No axes mean every axis to some, and none to others.
        return type(axis := prim.operands["axis"]) is bool or axis in ((), [])
    if prim.name == "index":  # A list of more than ints may be read as a tuple.
        first, *rest = prim.operands["index"] or (None,)
        return type(first) is list and not rest and any(type(part) is not int for part in first)
    if prim.name == "attention":  # Where ranks differ, the result's depends on the kernel.
        return (
            len({len(prim.operands[name].example.shape) for name in ("query", "key", "value")}) > 1
        )
    return prim.name == "recurrent" and type(prim.options["layers"]) is not int
