// Feeds operands of any strides to loops over consecutive elements, a block at a time. What is not
// consecutive passes through buffers that stay in the first-level cache. Single ops and fused ones both run
// on this.
#pragma once

#include <cstdlib>

#include "cpu/cpu.h"

namespace felloe::cpu {

// The most values that a block's work may have in hand besides its operands.
constexpr int kMaxRegisters = 96;

// Cuts the last two axes of a loop nest into tiles, each of which is one block.
template <int kCapacity>
class Blocks {
 public:
  // The first `outputs` operands are written. No operand or register has elements wider than `widest`.
  Blocks(const LoopNest<kCapacity>& nest, int outputs, int registers, int widest)
      : nest_(nest),
        outputs_(outputs),
        slots_(nest.operands + registers),
        height_(nest.rank > 1 ? nest.shape[nest.rank - 2] : 1),
        length_(nest.shape[nest.rank - 1]) {
    // A large, nearly square tile uses the whole of each cache line and page of a transposed operand.
    const bool transposes = height_ > 1 && has_transposed_operand();
    slot_bytes_ =
        transposes || slots_ * kSlotBytes > kScratchBytes ? kScratchBytes / slots_ / 64 * 64 : kSlotBytes;
    const int64_t capacity = slot_bytes_ / widest;
    columns_ = smaller(
        length_, transposes ? larger(smaller(capacity, kTransposedColumns), capacity / height_) : capacity);
    if (height_ > 1) rows_ = smaller(height_, capacity / columns_);
  }

  // Calls `work(slots, count)` for each block. The slots point at the operands, then at the registers.
  template <class Work>
  void for_each(int64_t cost_per_element, const Work& work) const {
    if (nest_.size == rows_ * columns_) return run(0, 1, 1, 1, work);
    const int64_t across = divide_up(length_, columns_), down = divide_up(height_, rows_);
    parallel_for(nest_.size / (height_ * length_) * down * across, rows_ * columns_ * cost_per_element,
                 [&](int64_t first, int64_t last) { run(first, last, down, across, work); });
  }

 private:
  static constexpr int kSlotBytes = 2048, kScratchBytes = 64 << 10, kTransposedColumns = 128;

  int64_t row_stride(int operand) const {
    return nest_.rank > 1 ? nest_.strides[nest_.rank - 2][operand] : 0;
  }
  int64_t column_stride(int operand) const { return nest_.strides[nest_.rank - 1][operand]; }

  bool has_transposed_operand() const {
    for (int operand = 0; operand < nest_.operands; ++operand) {
      if (row_stride(operand) != 0 && std::abs(row_stride(operand)) < std::abs(column_stride(operand)))
        return true;
    }
    return false;
  }

  template <class Work>
  void run(int64_t tile, int64_t last, int64_t down, int64_t across, const Work& work) const {
    alignas(64) char scratch[kScratchBytes];
    char* slots[kCapacity + kMaxRegisters];
    for (int slot = nest_.operands; slot < slots_; ++slot) slots[slot] = scratch + slot * slot_bytes_;
    // What each buffer holds, so that an operand that repeats is copied once.
    struct {
      const char* data;
      int64_t rows, columns;
    } held[kCapacity];
    for (int operand = 0; operand < nest_.operands; ++operand) held[operand].data = nullptr;
    int64_t offsets[kCapacity], plane = 0, top = 0, left = 0;
    if (tile > 0)
      plane = tile / across / down, top = tile / across % down * rows_, left = tile % across * columns_;
    locate(nest_, nest_.operands, plane * height_ * length_, offsets);
    const auto copy = loops().copy;

    for (; tile < last; ++tile) {
      const int64_t rows = smaller(rows_, height_ - top), columns = smaller(columns_, length_ - left);
      const auto in_memory = [&](int operand) {
        const int64_t offset = offsets[operand] + top * row_stride(operand) + left * column_stride(operand);
        return Rectangle{nest_.data[operand] + offset * nest_.width[operand], row_stride(operand),
                         column_stride(operand)};
      };
      for (int operand = 0; operand < nest_.operands; ++operand) {
        const Rectangle part = in_memory(operand);
        const bool consecutive = part.column_stride == 1 && (rows == 1 || part.row_stride == columns);
        slots[operand] = consecutive ? part.data : scratch + operand * slot_bytes_;
        auto& buffer = held[operand];
        if (consecutive || operand < outputs_) continue;
        if (buffer.data == part.data && buffer.columns == columns && buffer.rows >= rows) continue;
        copy({slots[operand], columns, 1}, part, nest_.width[operand], rows, columns);
        buffer = {part.data, rows, columns};
      }
      work(slots, rows * columns);
      for (int operand = 0; operand < outputs_; ++operand) {
        const Rectangle part = in_memory(operand);
        if (slots[operand] != part.data)
          copy(part, {slots[operand], columns, 1}, nest_.width[operand], rows, columns);
      }

      if ((left += columns) < length_) continue;
      left = 0;
      if ((top += rows) < height_ || tile + 1 == last) continue;
      top = 0;
      locate(nest_, nest_.operands, ++plane * height_ * length_, offsets);
    }
  }

  const LoopNest<kCapacity>& nest_;
  const int outputs_, slots_;
  const int64_t height_, length_;
  int slot_bytes_;
  int64_t rows_ = 1, columns_;
};

}  // namespace felloe::cpu
