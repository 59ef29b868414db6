// Floating matrix products through the vendor's BLAS, where it is installed. It is far larger than felloe, so
// no wheel holds it or needs it.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "gpu/kernels.h"
#include "kernels/blas_layout.h"

namespace felloe::gpu {
namespace {

// Each routine returns 0 for success. Matrices are column-major.
template <class T>
using BatchedGemm = int (*)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                            const T* alpha, const T* a, int lda, long long a_stride, const T* b, int ldb,
                            long long b_stride, const T* beta, T* c, int ldc, long long c_stride, int batch);

class VendorBlas {
 public:
  VendorBlas() {
    const char* chosen = std::getenv("FELLOE_GPU_BLAS");
    const char* file = chosen ? chosen : kDefaultBlas;
    library_ = *file ? dlopen(file, RTLD_LAZY | RTLD_LOCAL) : nullptr;
    is_installed =
        library_ && find(create_, FL_GPU_BLAS_V2(Create)) && find(set_stream_, FL_GPU_BLAS_V2(SetStream)) &&
        find(floats, FL_GPU_BLAS(SgemmStridedBatched)) && find(doubles, FL_GPU_BLAS(DgemmStridedBatched));
    is_wrongly_named = chosen && *chosen && !is_installed;
  }

  // A row-major product is the column-major product of the operands the other way round.
  template <class T>
  Failure multiply(Queue& queue, BatchedGemm<T> gemm, const MatmulArgs& args, BlasLayout a, BlasLayout b) {
    std::lock_guard<std::mutex> lock(mutex_);
    void*& handle = handles_[queue.device];
    if (!handle && create_(&handle) != 0) {
      handle = nullptr;
      return "the vendor's BLAS could not start; set FELLOE_GPU_BLAS to nothing to do without it";
    }
    const T one = 1, zero = 0;
    const bool failed = set_stream_(handle, queue.stream) != 0 ||
                        gemm(handle, b.is_transposed ? kBlasTransposed : kBlasAsItIs,
                             a.is_transposed ? kBlasTransposed : kBlasAsItIs, args.n, args.m, args.k, &one,
                             static_cast<const T*>(args.b.data), b.leading, args.b.batch_stride,
                             static_cast<const T*>(args.a.data), a.leading, args.a.batch_stride, &zero,
                             static_cast<T*>(args.output), args.n, args.m * args.n, args.batch) != 0;
    return failed ? "the vendor's BLAS refused a product; set FELLOE_GPU_BLAS to nothing to do without it"
                  : nullptr;
  }

  bool is_installed, is_wrongly_named;
  BatchedGemm<float> floats = nullptr;
  BatchedGemm<double> doubles = nullptr;

 private:
  template <class Function>
  bool find(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(dlsym(library_, name))) != nullptr;
  }

  void* library_;
  int (*create_)(void** handle) = nullptr;
  int (*set_stream_)(void* handle, FL_GPU(Stream_t) stream) = nullptr;
  std::mutex mutex_;
  std::map<int, void*> handles_;  // by device
};

}  // namespace

bool blas_matmul(Queue& queue, DType dtype, const MatmulArgs& args) {
  const BlasLayout a(args.a, args.m, args.k), b(args.b, args.k, args.n);
  if (!is_floating(dtype) || !fits_blas(args, a, b) || args.batch > INT32_MAX || args.a.batch_stride < 0 ||
      args.b.batch_stride < 0 || queue.failure)
    return false;
  static VendorBlas& blas = *new VendorBlas;
  if (blas.is_wrongly_named) {
    queue.failure = "FELLOE_GPU_BLAS names no BLAS library of this vendor that can be loaded";
  } else if (blas.is_installed) {
    queue.failure = dtype == DType::kFloat32 ? blas.multiply(queue, blas.floats, args, a, b)
                                             : blas.multiply(queue, blas.doubles, args, a, b);
  }
  return blas.is_installed || blas.is_wrongly_named;
}

}  // namespace felloe::gpu
