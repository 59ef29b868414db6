// Floating matrix products through the bundled OpenBLAS. It is large, so it is loaded by the first product that needs
// it.
#include <dlfcn.h>

#include <atomic>

#include "core/device.h"
#include "cpu/cpu.h"

namespace felloe::cpu {
namespace {

// CBLAS's own constants.
constexpr int kRowMajor = 101, kNoTranspose = 111, kTranspose = 112;
// Below this many multiplications, calling BLAS costs more than it saves.
constexpr double kSmallestProduct = 2048;

template <class T>
using Gemm = void (*)(int order, int transpose_a, int transpose_b, int m, int n, int k, T alpha, const T* a, int lda,
                      const T* b, int ldb, T beta, T* c, int ldc);

struct Blas {
  Blas() {
    void* library = dlopen(sibling_library("libscipy_openblas.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!library) fail(FL_INTERNAL, "the bundled BLAS could not be loaded; reinstall felloe: ", dlerror());
    sgemm = reinterpret_cast<Gemm<float>>(dlsym(library, "scipy_cblas_sgemm"));
    dgemm = reinterpret_cast<Gemm<double>>(dlsym(library, "scipy_cblas_dgemm"));
    set_threads = reinterpret_cast<void (*)(int)>(dlsym(library, "scipy_openblas_set_num_threads"));
    if (!sgemm || !dgemm || !set_threads) fail(FL_INTERNAL, "the bundled BLAS lacks a function; reinstall felloe");
  }

  Gemm<float> sgemm;
  Gemm<double> dgemm;
  void (*set_threads)(int);
  std::atomic<int> threads{0};
};

struct Layout {
  int transpose;
  int64_t leading;  // 0 if BLAS cannot walk the matrix
};

Layout layout_of(const Matrices& x, int64_t rows, int64_t columns) {
  if (x.column_stride == 1 && (rows == 1 || x.row_stride >= columns))
    return {kNoTranspose, larger(x.row_stride, columns)};
  if (x.row_stride == 1 && (columns == 1 || x.column_stride >= rows))
    return {kTranspose, larger(x.column_stride, rows)};
  return {kNoTranspose, 0};
}

template <class T>
void multiply(Gemm<T> gemm, const MatmulArgs& args, Layout a, Layout b) {
  for (int64_t batch = 0; batch < args.batch; ++batch) {
    gemm(kRowMajor, a.transpose, b.transpose, args.m, args.n, args.k, 1,
         static_cast<const T*>(args.a.data) + batch * args.a.batch_stride, a.leading,
         static_cast<const T*>(args.b.data) + batch * args.b.batch_stride, b.leading, 0,
         static_cast<T*>(args.output) + batch * args.m * args.n, args.n);
  }
}

}  // namespace

bool blas_matmul(DType dtype, const MatmulArgs& args) {
  if (!kBuiltWithBlas || !is_floating(dtype) || static_cast<double>(args.m) * args.n * args.k < kSmallestProduct)
    return false;
  const Layout a = layout_of(args.a, args.m, args.k), b = layout_of(args.b, args.k, args.n);
  for (int64_t size : {args.m, args.n, args.k, a.leading, b.leading}) {
    if (size == 0 || size > INT32_MAX) return false;
  }
  static Blas blas;
  if (const int wanted = thread_count(); blas.threads.exchange(wanted) != wanted) blas.set_threads(wanted);
  if (dtype == DType::kFloat32) {
    multiply(blas.sgemm, args, a, b);
  } else {
    multiply(blas.dgemm, args, a, b);
  }
  return true;
}

}  // namespace felloe::cpu
