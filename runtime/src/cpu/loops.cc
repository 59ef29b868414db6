// The inner loops. This file is compiled once for each instruction set, with FL_LOOPS naming its table.
#include "cpu/loops/map.h"
#include "cpu/loops/matmul.h"
#include "cpu/loops/reduce.h"

namespace felloe::cpu {

const Loops FL_LOOPS = {
    xsimd::default_arch::name(),
    KernelTable<MapEntry, MapFunctors>::find,
    copy_rectangle,
    [](int reducer, DType dtype, const ReduceArgs& args) {
      KernelTable<Reduction, Reducers>::find(reducer, dtype)(args);
    },
    [](DType dtype, const MatmulArgs& args) { KernelTable<Matmul, List<void>>::find(0, dtype)(args); },
    beats_blas,
    [](DType dtype, const SoftmaxArgs& args) {
      (dtype == DType::kFloat32 ? softmax<float> : softmax<double>)(args);
    },
};

}  // namespace felloe::cpu
