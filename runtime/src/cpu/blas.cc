// Floating matrix products through the bundled OpenBLAS. It is large, so it is loaded by the first product
// that needs it.
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#include <cstring>

#include "core/device.h"
#include "core/worker.h"
#include "cpu/cpu.h"
#include "kernels/blas_layout.h"

namespace felloe::cpu {
namespace {

// CBLAS's own constants.
constexpr int kRowMajor = 101, kNoTranspose = 111, kTranspose = 112;
// Below this many multiplications in all, or in each product of a batch, BLAS costs more than it saves.
constexpr double kSmallestTotal = 512, kSmallestProduct = 48;
// The multiplications that repay another thread.
constexpr double kProductPerThread = 1 << 20;

// The cost of a call, in the elementwise steps of kGrain.
constexpr int64_t kCallCost = 64;

template <class T>
using Gemm = void (*)(int order, int transpose_a, int transpose_b, int m, int n, int k, T alpha, const T* a,
                      int lda, const T* b, int ldb, T beta, T* c, int ldc);

template <class T>
using Gemv = void (*)(int order, int transpose, int rows, int columns, T alpha, const T* a, int lda,
                      const T* x, int x_stride, T beta, T* y, int y_stride);

template <class T>
struct Routines {
  Gemm<T> gemm;
  Gemv<T> gemv;
};

// A caller holds one of OpenBLAS's seats for the length of a call. It has buffers for only so many callers,
// and corrupts memory beyond that. A fork first takes every seat, so that the child inherits no held lock.
class Seat {
 public:
  Seat() { take(); }
  ~Seat() { sem_post(&free_); }

  static void provide(int count) {
    sem_init(&free_, 0, count_ = count);
    const auto take_all = [] {
      forking_.lock();
      for (int seat = 0; seat < count_; ++seat) take();
    };
    const auto free_all = [] {
      for (int seat = 0; seat < count_; ++seat) sem_post(&free_);
      forking_.unlock();
    };
    pthread_atfork(take_all, free_all, free_all);
  }

 private:
  static void take() {
    while (sem_wait(&free_) != 0) continue;  // A signal interrupted it.
  }

  static inline sem_t free_;
  static inline int count_;
  static inline std::mutex forking_;
};

struct Blas {
  Blas() {
    void* library = dlopen(sibling_library("libscipy_openblas.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!library) fail(FL_INTERNAL, "the bundled BLAS could not be loaded; reinstall felloe: ", dlerror());
    const auto find = [library](auto& function, const char* name) {
      function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
      if (!function) fail(FL_INTERNAL, "the bundled BLAS lacks ", name, "; reinstall felloe");
    };
    find(floats.gemm, "scipy_cblas_sgemm");
    find(floats.gemv, "scipy_cblas_sgemv");
    find(doubles.gemm, "scipy_cblas_dgemm");
    find(doubles.gemv, "scipy_cblas_dgemv");
    // felloe's own threads share out the work: a second pool would spin on the same cores.
    void (*set_threads)(int);
    find(set_threads, "scipy_openblas_set_num_threads");
    set_threads(1);
    const char* (*configuration)();
    find(configuration, "scipy_openblas_get_config");
    constexpr std::string_view kLimit = "MAX_THREADS=";
    const char* limit = std::strstr(configuration(), kLimit.data());
    Seat::provide(limit ? std::atoi(limit + kLimit.size()) : 1);
  }

  Routines<float> floats;
  Routines<double> doubles;
};

LoadedOnce<Blas>* const loaded_blas = new LoadedOnce<Blas>;

int transposition(const BlasLayout& layout) { return layout.is_transposed ? kTranspose : kNoTranspose; }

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

// A matrix of `lines` rows times a vector. It is laid out as `layout`, or as its transpose if `flip` is set.
template <class T>
void times_vector(Gemv<T> gemv, const T* matrix, BlasLayout layout, bool flip, int64_t lines, int64_t depth,
                  const T* vector, int64_t stride, T* output) {
  const bool transposed = layout.is_transposed != flip;
  gemv(kRowMajor, transposed ? kTranspose : kNoTranspose, transposed ? depth : lines,
       transposed ? lines : depth, 1, matrix, layout.leading, vector, stride, 0, output, 1);
}

template <class T>
void multiply(const Routines<T>& blas, const MatmulArgs& args, BlasLayout a, BlasLayout b) {
  const Grid grid(args);
  const int64_t down = divide_up(args.m, grid.height), across = divide_up(args.n, grid.width);
  const double cost = fmin(kGrain, 1.0 * grid.height * grid.width * args.k / kProductPerThread * kGrain);
  parallel_for(
      args.batch * down * across, static_cast<int64_t>(cost) + kCallCost, [&](int64_t tile, int64_t last) {
        const Seat seat;
        for (; tile < last; ++tile) {
          int64_t batch = tile, top = 0, left = 0;
          // For small products the divisions would take as long as the work.
          if (down * across > 1)
            batch = tile / across / down, top = tile / across % down * grid.height,
            left = tile % across * grid.width;
          const int64_t m = smaller(grid.height, args.m - top), n = smaller(grid.width, args.n - left);
          const T* x =
              static_cast<const T*>(args.a.data) + batch * args.a.batch_stride + top * args.a.row_stride;
          const T* y =
              static_cast<const T*>(args.b.data) + batch * args.b.batch_stride + left * args.b.column_stride;
          T* output = static_cast<T*>(args.output) + (batch * args.m + top) * args.n + left;
          if (args.n == 1 && args.b.row_stride > 0) {
            times_vector(blas.gemv, x, a, false, m, args.k, y, args.b.row_stride, output);
          } else if (args.m == 1 && args.a.column_stride > 0) {
            times_vector(blas.gemv, y, b, true, n, args.k, x, args.a.column_stride, output);
          } else {
            blas.gemm(kRowMajor, transposition(a), transposition(b), m, n, args.k, 1, x, a.leading, y,
                      b.leading, 0, output, args.n);
          }
        }
      });
}

}  // namespace

bool blas_matmul(DType dtype, const MatmulArgs& args) {
  const double product = static_cast<double>(args.m) * args.n * args.k;
  if (!kBuiltWithBlas || !is_floating(dtype) || product < kSmallestProduct ||
      product * args.batch < kSmallestTotal)
    return false;
  const BlasLayout a(args.a, args.m, args.k), b(args.b, args.k, args.n);
  if (!fits_blas(args, a, b)) return false;
  const Blas* blas = loaded_blas->get();
  if (!blas) return false;
  if (dtype == DType::kFloat32) {
    multiply(blas->floats, args, a, b);
  } else {
    multiply(blas->doubles, args, a, b);
  }
  return true;
}

}  // namespace felloe::cpu
