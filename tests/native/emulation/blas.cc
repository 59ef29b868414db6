// A stand-in for the vendor's BLAS, for tests only: the column-major product as BLAS defines it, with BLAS's
// checks of the leading dimensions.
#include <cstdint>

namespace {

constexpr int kAsItIs = 111, kTransposed = 112, kInvalidValue = 3;

struct Handle {
  void* stream = nullptr;
} handles[8];
int handle_count;

}  // namespace

extern "C" {
int64_t emulated_products;

int hipblasCreate(Handle** handle) {
  *handle = &handles[handle_count++];
  return 0;
}

int hipblasSetStream(Handle* handle, void* stream) {
  handle->stream = stream;
  return 0;
}
}

#define DEFINE_GEMM(name, T)                                                                               \
  extern "C" int name(Handle* handle, int op_a, int op_b, int m, int n, int k, const T* alpha, const T* a, \
                      int lda, long long a_stride, const T* b, int ldb, long long b_stride, const T* beta, \
                      T* c, int ldc, long long c_stride, int batch) {                                      \
    if (!handle->stream || *beta != 0 || ldc < m) return kInvalidValue;                                    \
    if (lda < (op_a == kAsItIs ? m : k) || ldb < (op_b == kAsItIs ? k : n)) return kInvalidValue;          \
    ++emulated_products;                                                                                   \
    for (; batch > 0; --batch, a += a_stride, b += b_stride, c += c_stride) {                              \
      for (int cell = 0; cell < m * n; ++cell) {                                                           \
        const int i = cell % m, j = cell / m;                                                              \
        double sum = 0;                                                                                    \
        for (int p = 0; p < k; ++p)                                                                        \
          sum += a[op_a == kTransposed ? p + i * lda : i + p * lda] *                                      \
                 b[op_b == kTransposed ? j + p * ldb : p + j * ldb];                                       \
        c[i + j * ldc] = *alpha * sum;                                                                     \
      }                                                                                                    \
    }                                                                                                      \
    return 0;                                                                                              \
  }
DEFINE_GEMM(hipblasSgemmStridedBatched, float)
DEFINE_GEMM(hipblasDgemmStridedBatched, double)
