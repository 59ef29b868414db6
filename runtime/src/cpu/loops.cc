// The inner loops. This file is compiled once for each instruction set, with FL_LOOPS naming its table.
#include "cpu/loops/attention.h"
#include "cpu/loops/map.h"
#include "cpu/loops/matmul.h"
#include "cpu/loops/normalize.h"
#include "cpu/loops/packed.h"
#include "cpu/loops/reduce.h"
#include "cpu/loops/sort.h"

namespace felloe::cpu {
namespace {

struct ThisInstructionSet;

}  // namespace

const Loops FL_LOOPS = {
    xsimd::default_arch::name(),
    KernelTable<MapEntry, MapFunctors, ThisInstructionSet>::find,
    copy_rectangle,
    [](int reducer, DType dtype, const ReduceArgs& args) {
      KernelTable<Reduction, Reducers, ThisInstructionSet>::find(reducer, dtype)(args);
    },
    [](DType dtype, const MatmulArgs& args) {
      KernelTable<Matmul, List<void>, ThisInstructionSet>::find(0, dtype)(args);
    },
    beats_blas,
    [](DType dtype, const SoftmaxArgs& args) {
      (dtype == DType::kFloat32 ? softmax<float> : softmax<double>)(args);
    },
    [](DType dtype, const StandardizeArgs& args) {
      (dtype == DType::kFloat32 ? standardize<float> : standardize<double>)(args);
    },
    Packed<float>::loops(),
    Packed<double>::loops(),
    Attention::scratch_size,
    Attention::run,
    sort_keys<int32_t>,
    sort_keys<int64_t>,
};

}  // namespace felloe::cpu
