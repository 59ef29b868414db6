// Floating matrix products through the bundled OpenBLAS. It is large, so it is loaded by the first product
// that needs it.
#include <dlfcn.h>

#include "core/device.h"
#include "cpu/cpu.h"

namespace felloe::cpu {
namespace {

// CBLAS's own constants.
constexpr int kRowMajor = 101, kNoTranspose = 111, kTranspose = 112;
// Below this many multiplications, calling BLAS costs more than it saves.
constexpr double kSmallestProduct = 2048;
// The multiplications that repay another thread.
constexpr double kProductPerThread = 1 << 20;

template <class T>
using Gemm = void (*)(int order, int transpose_a, int transpose_b, int m, int n, int k, T alpha, const T* a,
                      int lda, const T* b, int ldb, T beta, T* c, int ldc);

struct Blas {
  Blas() {
    void* library = dlopen(sibling_library("libscipy_openblas.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!library) fail(FL_INTERNAL, "the bundled BLAS could not be loaded; reinstall felloe: ", dlerror());
    sgemm = reinterpret_cast<Gemm<float>>(dlsym(library, "scipy_cblas_sgemm"));
    dgemm = reinterpret_cast<Gemm<double>>(dlsym(library, "scipy_cblas_dgemm"));
    const auto set_threads =
        reinterpret_cast<void (*)(int)>(dlsym(library, "scipy_openblas_set_num_threads"));
    if (!sgemm || !dgemm || !set_threads)
      fail(FL_INTERNAL, "the bundled BLAS lacks a function; reinstall felloe");
    // felloe's own threads share out the work: a second pool would spin on the same cores.
    set_threads(1);
  }

  Gemm<float> sgemm;
  Gemm<double> dgemm;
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

// Cuts each product into a grid of tiles, so that there is a tile for every thread that the work repays. Each
// tile packs its own copy of the operands, so the fewest and squarest are best.
struct Grid {
  explicit Grid(const MatmulArgs& args) : height(args.m), width(args.n) {
    const double worth = static_cast<double>(args.m) * args.n * args.k / kProductPerThread;
    const auto tiles = static_cast<int64_t>(fmin(worth, divide_up(thread_count(), args.batch)));
    for (int64_t down = 1; down <= tiles; ++down) {
      const int64_t rows = share(args.m, down), columns = share(args.n, tiles / down);
      if (tiles % down != 0 || rows + columns > height + width) continue;
      height = rows;
      width = columns;
    }
  }
  static int64_t share(int64_t length, int64_t parts) {
    return smaller(length, divide_up(length, 8 * parts) * 8);
  }

  int64_t height, width;
};

template <class T>
void multiply(Gemm<T> gemm, const MatmulArgs& args, Layout a, Layout b) {
  const Grid grid(args);
  const int64_t down = divide_up(args.m, grid.height), across = divide_up(args.n, grid.width);
  const double cost = fmin(kGrain, 1.0 * grid.height * grid.width * args.k / kProductPerThread * kGrain);
  parallel_for(args.batch * down * across, static_cast<int64_t>(cost), [&](int64_t tile, int64_t last) {
    for (; tile < last; ++tile) {
      const int64_t batch = tile / across / down, top = tile / across % down * grid.height,
                    left = tile % across * grid.width;
      gemm(kRowMajor, a.transpose, b.transpose, smaller(grid.height, args.m - top),
           smaller(grid.width, args.n - left), args.k, 1,
           static_cast<const T*>(args.a.data) + batch * args.a.batch_stride + top * args.a.row_stride,
           a.leading,
           static_cast<const T*>(args.b.data) + batch * args.b.batch_stride + left * args.b.column_stride,
           b.leading, 0, static_cast<T*>(args.output) + (batch * args.m + top) * args.n + left, args.n);
    }
  });
}

}  // namespace

bool blas_matmul(DType dtype, const MatmulArgs& args) {
  if (!kBuiltWithBlas || !is_floating(dtype) ||
      static_cast<double>(args.m) * args.n * args.k < kSmallestProduct)
    return false;
  const Layout a = layout_of(args.a, args.m, args.k), b = layout_of(args.b, args.k, args.n);
  for (int64_t size : {args.m, args.n, args.k, a.leading, b.leading}) {
    if (size == 0 || size > INT32_MAX) return false;
  }
  static const Blas blas;
  if (dtype == DType::kFloat32) {
    multiply(blas.sgemm, args, a, b);
  } else {
    multiply(blas.dgemm, args, a, b);
  }
  return true;
}

}  // namespace felloe::cpu
