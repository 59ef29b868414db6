"""A small tensor runtime with gradients, traced graphs and a stable C ABI, for CPU, CUDA and HIP."""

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
    log_softmax,
    matrix_transpose,
    ones_like,
    permute_dims,
    reshape,
    softmax,
    stack,
    take,
    where,
    zeros_like,
)

__version__ = _core.version()

bool, int32, int64, float32, float64 = _dtypes.DTYPES

abs = _functions.unary("abs")
exp = _functions.unary("exp")
floor = _functions.unary("floor")
isfinite = _functions.unary("isfinite")
isnan = _functions.unary("isnan")
log = _functions.unary("log")
logical_not = _functions.unary("logical_not")
negative = _functions.unary("negative")
relu = _functions.unary("relu")
sigmoid = _functions.unary("sigmoid")
sign = _functions.unary("sign")
sqrt = _functions.unary("sqrt")
square = _functions.unary("square")
stop_gradient = _functions.unary("stop_gradient")
tanh = _functions.unary("tanh")

add = _functions.binary("add")
divide = _functions.binary("divide")
equal = _functions.binary("equal")
floor_divide = _functions.binary("floor_divide")
greater = _functions.binary("greater")
greater_equal = _functions.binary("greater_equal")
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
prod = _functions.reduction("prod")
sum = _functions.reduction("sum")

transpose = permute_dims

# The rest is imported at first use, to keep `import felloe` quick.
_LAZY = {
    "_autodiff": ("GradientTape", "custom_gradient"),
    "_info": ("Device", "build_info", "devices", "get_include", "get_library_dir", "no_gpu_reason"),
    "_parallel": ("ParallelDevice", "ParallelTensor", "is_cancelled"),
    "_graph": ("Graph", "Input", "engines", "load_graph", "register_engine"),
    "_loops": ("while_loop",),
    "_tracing": ("Function", "function"),
    "errors": ("FelloeError",),
    "fs": ("load", "save"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe import errors, fs
    from felloe._autodiff import GradientTape, custom_gradient
    from felloe._graph import Graph, Input, engines, load_graph, register_engine
    from felloe._info import Device, build_info, devices, get_include, get_library_dir, no_gpu_reason
    from felloe._loops import while_loop
    from felloe._parallel import ParallelDevice, ParallelTensor, is_cancelled
    from felloe._tracing import Function, function
    from felloe.errors import FelloeError
    from felloe.fs import load, save
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("errors", "fs"):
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
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "astype",
    "bool",
    "broadcast_to",
    "build_info",
    "concat",
    "current_context",
    "custom_gradient",
    "devices",
    "divide",
    "engines",
    "equal",
    "errors",
    "exp",
    "expand_dims",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "fs",
    "full",
    "function",
    "get_include",
    "get_library_dir",
    "greater",
    "greater_equal",
    "int32",
    "int64",
    "is_cancelled",
    "isfinite",
    "isnan",
    "less",
    "less_equal",
    "live_tensor_count",
    "load",
    "load_graph",
    "log",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "no_gpu_reason",
    "not_equal",
    "ones",
    "ones_like",
    "op_table",
    "permute_dims",
    "pow",
    "register_engine",
    "relu",
    "remainder",
    "reshape",
    "save",
    "set_thread_count",
    "sigmoid",
    "sign",
    "softmax",
    "sqrt",
    "square",
    "stack",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "tanh",
    "tensor",
    "thread_count",
    "transpose",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
