// Memory for tensors on the host.
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "cpu/cpu.h"

namespace felloe::cpu {
namespace {

// malloc gives large blocks back to the kernel, and faulting them in again takes longer than most ops do. So
// the last few are kept, each with its size in its first word. There is no lock for a fork to inherit.
constexpr int64_t kSmallestKept = 1 << 20, kLargestKept = 64 << 20;
std::atomic<void*> kept_blocks[4];

bool is_kept(int64_t bytes) { return bytes >= kSmallestKept && bytes <= kLargestKept; }

// Aligns by hand, keeping the offset in the byte before: glibc reuses plain blocks far better than aligned
// ones.
void* allocate_aligned(int64_t bytes) {
  constexpr uintptr_t kAlignment = 64, kPage = 4096;
  constexpr int64_t kWorthHugePages = 4 << 20;
  char* block = static_cast<char*>(std::malloc(bytes + kAlignment));
  if (!block) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(block);
  if (bytes >= kWorthHugePages) madvise(block + (kPage - address % kPage), bytes - kPage, MADV_HUGEPAGE);
  char* data = block + (kAlignment - address % kAlignment);
  data[-1] = static_cast<char>(data - block);
  return data;
}

void free_aligned(void* data) {
  char* bytes = static_cast<char*>(data);
  if (bytes) std::free(bytes - bytes[-1]);
}

void* take_kept_block(int64_t bytes) {
  for (std::atomic<void*>& slot : kept_blocks) {
    void* block = slot.exchange(nullptr);
    if (!block) continue;
    if (std::memcmp(block, &bytes, sizeof bytes) == 0) return block;
    free_aligned(slot.exchange(block));
  }
  return nullptr;
}

}  // namespace

Failure allocate(int, int64_t bytes, void** data) {
  *data = is_kept(bytes) ? take_kept_block(bytes) : nullptr;
  if (!*data) *data = allocate_aligned(bytes);
  return nullptr;
}

void release(int, void* data, int64_t bytes) {
  if (is_kept(bytes)) {
    std::memcpy(data, &bytes, sizeof bytes);
    // Each block moves up one place, as far as the first that is empty. The oldest may drop out.
    for (std::atomic<void*>& slot : kept_blocks) data = data ? slot.exchange(data) : nullptr;
  }
  free_aligned(data);
}

}  // namespace felloe::cpu
