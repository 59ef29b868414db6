"""A small tensor runtime with gradients, traced graphs and a stable C ABI, for CPU, CUDA and HIP."""

from math import e, inf, nan, pi

from felloe import _core, _dtypes, _functions
from felloe._core import (
    Context,
    Tensor,
    current_context,
    from_dlpack,
    full,
    live_tensor_count,
    ones,
    op_table,
    set_thread_count,
    tensor,
    thread_count,
    zeros,
)
from felloe._dtypes import DType
from felloe._functions import (
    arange,
    asarray,
    astype,
    broadcast_to,
    concat,
    expand_dims,
    layer_norm,
    log_softmax,
    matrix_transpose,
    permute_dims,
    reshape,
    softmax,
    stack,
    take,
    where,
)

__version__ = _core.version()
__array_api_version__ = "2024.12"

newaxis = None

bool, int32, int64, float32, float64 = _dtypes.DTYPES

abs = _functions.unary("abs")
acos = _functions.unary("acos")
acosh = _functions.unary("acosh")
asin = _functions.unary("asin")
asinh = _functions.unary("asinh")
atan = _functions.unary("atan")
atanh = _functions.unary("atanh")
ceil = _functions.unary("ceil")
cos = _functions.unary("cos")
cosh = _functions.unary("cosh")
erf = _functions.unary("erf")
exp = _functions.unary("exp")
expm1 = _functions.unary("expm1")
floor = _functions.unary("floor")
gelu = _functions.unary("gelu")
isfinite = _functions.unary("isfinite")
isinf = _functions.unary("isinf")
isnan = _functions.unary("isnan")
log = _functions.unary("log")
log10 = _functions.unary("log10")
log1p = _functions.unary("log1p")
log2 = _functions.unary("log2")
logical_not = _functions.unary("logical_not")
negative = _functions.unary("negative")
reciprocal = _functions.unary("reciprocal")
relu = _functions.unary("relu")
round = _functions.unary("round")
sigmoid = _functions.unary("sigmoid")
sign = _functions.unary("sign")
sin = _functions.unary("sin")
sinh = _functions.unary("sinh")
sqrt = _functions.unary("sqrt")
square = _functions.unary("square")
stop_gradient = _functions.unary("stop_gradient")
tan = _functions.unary("tan")
tanh = _functions.unary("tanh")
trunc = _functions.unary("trunc")

add = _functions.binary("add")
atan2 = _functions.binary("atan2")
bitwise_and = _functions.binary("bitwise_and")
bitwise_left_shift = _functions.binary("bitwise_left_shift")
bitwise_or = _functions.binary("bitwise_or")
bitwise_right_shift = _functions.binary("bitwise_right_shift")
bitwise_xor = _functions.binary("bitwise_xor")
copysign = _functions.binary("copysign")
divide = _functions.binary("divide")
equal = _functions.binary("equal")
floor_divide = _functions.binary("floor_divide")
greater = _functions.binary("greater")
greater_equal = _functions.binary("greater_equal")
hypot = _functions.binary("hypot")
less = _functions.binary("less")
less_equal = _functions.binary("less_equal")
logical_and = _functions.binary("logical_and")
logical_or = _functions.binary("logical_or")
matmul = _functions.binary("matmul")
maximum = _functions.binary("maximum")
minimum = _functions.binary("minimum")
multiply = _functions.binary("multiply")
not_equal = _functions.binary("not_equal")
pow = _functions.binary("pow")
remainder = _functions.binary("remainder")
subtract = _functions.binary("subtract")

all = _functions.reduction("all")
any = _functions.reduction("any")
argmax = _functions.reduction("argmax")
argmin = _functions.reduction("argmin")
max = _functions.reduction("max")
mean = _functions.reduction("mean")
min = _functions.reduction("min")
prod = _functions.accumulation("prod")
sum = _functions.accumulation("sum")

transpose = permute_dims

# The rest is imported at first use, to keep `import felloe` quick.
_LAZY = {
    "_array_api": ("__array_namespace_info__", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    "_creation": (
        "empty",
        "empty_like",
        "eye",
        "full_like",
        "linspace",
        "meshgrid",
        "ones_like",
        "tril",
        "triu",
        "zeros_like",
    ),
    "_elementwise": (
        "bitwise_invert",
        "clip",
        "conj",
        "logaddexp",
        "logical_xor",
        "positive",
        "real",
        "signbit",
    ),
    "_manipulation": (
        "broadcast_arrays",
        "flip",
        "moveaxis",
        "pad",
        "repeat",
        "roll",
        "squeeze",
        "tensordot",
        "tile",
        "unstack",
        "vecdot",
    ),
    "_indexing": ("nonzero", "scatter", "scatter_add", "take_along_axis"),
    "_sorting": (
        "argsort",
        "searchsorted",
        "sort",
        "unique_all",
        "unique_counts",
        "unique_inverse",
        "unique_values",
    ),
    "_statistics": ("count_nonzero", "cumulative_prod", "cumulative_sum", "diff", "std", "var"),
    "_safetensors": ("load_safetensors",),
    "_autodiff": ("GradientTape", "custom_gradient"),
    "_info": ("Device", "build_info", "devices", "get_include", "get_library_dir", "no_gpu_reason"),
    "_parallel": ("ParallelDevice", "ParallelTensor", "is_cancelled"),
    "_inputs": ("Axis", "Input"),
    "_graph": ("Graph", "engines", "load_graph", "register_engine"),
    "_loops": ("while_loop",),
    "_tracing": ("Function", "function"),
    "errors": ("FelloeError",),
    "fs": ("load", "save"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe import errors, fs, random
    from felloe._array_api import __array_namespace_info__, can_cast, finfo, iinfo, isdtype, result_type
    from felloe._autodiff import GradientTape, custom_gradient
    from felloe._creation import (
        empty,
        empty_like,
        eye,
        full_like,
        linspace,
        meshgrid,
        ones_like,
        tril,
        triu,
        zeros_like,
    )
    from felloe._elementwise import (
        bitwise_invert,
        clip,
        conj,
        logaddexp,
        logical_xor,
        positive,
        real,
        signbit,
    )
    from felloe._graph import Graph, engines, load_graph, register_engine
    from felloe._indexing import nonzero, scatter, scatter_add, take_along_axis
    from felloe._info import Device, build_info, devices, get_include, get_library_dir, no_gpu_reason
    from felloe._inputs import Axis, Input
    from felloe._loops import while_loop
    from felloe._manipulation import (
        broadcast_arrays,
        flip,
        moveaxis,
        pad,
        repeat,
        roll,
        squeeze,
        tensordot,
        tile,
        unstack,
        vecdot,
    )
    from felloe._parallel import ParallelDevice, ParallelTensor, is_cancelled
    from felloe._safetensors import load_safetensors
    from felloe._sorting import (
        argsort,
        searchsorted,
        sort,
        unique_all,
        unique_counts,
        unique_inverse,
        unique_values,
    )
    from felloe._statistics import count_nonzero, cumulative_prod, cumulative_sum, diff, std, var
    from felloe._tracing import Function, function
    from felloe.errors import FelloeError
    from felloe.fs import load, save
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("errors", "fs", "random"):
            return import_module(f"felloe.{name}")
        for module, names in _LAZY.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"felloe.{module}"), name))
        # A new elementwise op is a function here as soon as it is in the table.
        op = op_table().get(name)
        if op is not None and op.family == "elementwise":
            return globals().setdefault(
                name, (_functions.unary if op.input_count == 1 else _functions.binary)(name)
            )
        raise AttributeError(f"module 'felloe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Axis",
    "Context",
    "DType",
    "Device",
    "FelloeError",
    "Function",
    "GradientTape",
    "Graph",
    "Input",
    "ParallelDevice",
    "ParallelTensor",
    "Tensor",
    "__array_namespace_info__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_to",
    "build_info",
    "can_cast",
    "ceil",
    "clip",
    "concat",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "current_context",
    "custom_gradient",
    "devices",
    "diff",
    "divide",
    "e",
    "empty",
    "empty_like",
    "engines",
    "equal",
    "erf",
    "errors",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "finfo",
    "flip",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "fs",
    "full",
    "full_like",
    "function",
    "gelu",
    "get_include",
    "get_library_dir",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "inf",
    "int32",
    "int64",
    "is_cancelled",
    "isdtype",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "less",
    "less_equal",
    "linspace",
    "live_tensor_count",
    "load",
    "load_graph",
    "load_safetensors",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "no_gpu_reason",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "op_table",
    "pad",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "random",
    "real",
    "reciprocal",
    "register_engine",
    "relu",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "save",
    "scatter",
    "scatter_add",
    "searchsorted",
    "set_thread_count",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensor",
    "tensordot",
    "thread_count",
    "tile",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "var",
    "vecdot",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
