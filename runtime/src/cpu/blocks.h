// Feeds operands of any strides to loops over consecutive elements, a block at a time. What is not
// consecutive passes through buffers that stay in the first-level cache. Single ops and fused ones both run
// on this.
#pragma once

#include <cstdlib>

#include "cpu/cpu.h"

namespace felloe::cpu {

// The most values that a block's work may have in hand besides its operands.
constexpr int kMaxRegisters = 96;

// The loops for a single pass of a functor that writes `bytes`. They give the same bits as the usual ones.
const Loops& single_pass_loops(int functor, DType dtype, int64_t bytes);

// Cuts the last two axes of a loop nest into tiles, each of which is one block.
template <int kCapacity>
class Blocks {
 public:
  // The first `outputs` operands are written. No operand or register has elements wider than `widest`. Work
  // that is a single pass does not come back to a block, so its blocks can be larger.
  Blocks(const LoopNest<kCapacity>& nest, int outputs, int registers, int widest, bool is_single_pass)
      : nest_(nest),
        outputs_(outputs),
        slots_(nest.operands + registers),
        height_(nest.rank > 1 ? nest.shape[nest.rank - 2] : 1),
        length_(nest.shape[nest.rank - 1]) {
    bool transposes = false, has_consecutive_rows = true;
    for (int operand = 0; operand < nest.operands; ++operand) {
      transposes |=
          row_stride(operand) != 0 && std::abs(row_stride(operand)) < std::abs(column_stride(operand));
      has_consecutive_rows &= column_stride(operand) == 1;
    }
    // A large, nearly square tile uses the whole of each cache line and page of a transposed operand.
    slot_bytes_ = transposes ? kScratchBytes : is_single_pass ? 4 * kSlotBytes : kSlotBytes;
    if (slots_ * slot_bytes_ > kScratchBytes) slot_bytes_ = kScratchBytes / slots_ / 64 * 64;
    const int64_t capacity = slot_bytes_ >> __builtin_ctz(widest);
    if (is_single_pass && has_consecutive_rows && length_ >= kLongRow) {
      columns_ = smaller(length_, kGrain);  // No buffer is used.
      return;
    }
    columns_ = smaller(
        length_, transposes ? larger(smaller(capacity, kTransposedColumns), capacity / height_) : capacity);
    if (height_ > 1) rows_ = smaller(height_, capacity / columns_);
  }

  // Calls `work(slots, count)` for each block. The slots point at the operands, then at the registers.
  template <class Work>
  void for_each(int64_t cost_per_element, const Work& work) const {
    share_out(cost_per_element, [&](int64_t first, int64_t last) { run(first, last, work); });
  }

  // Copies the second operand to the first, through no buffer.
  void copy(const Loops& chosen) const {
    share_out(1, [&](int64_t first, int64_t last) {
      walk(first, last, [&](const Tile& tile) {
        chosen.copy(part_of(0, tile), part_of(1, tile), nest_.width[0], tile.rows, tile.columns);
      });
    });
  }

 private:
  static constexpr int kSlotBytes = 2048, kScratchBytes = 64 << 10, kTransposedColumns = 128, kLongRow = 512;

  struct Tile {
    int64_t offsets[kCapacity];  // Of its plane.
    int64_t top, left, rows, columns;
  };

  int64_t row_stride(int operand) const {
    return nest_.rank > 1 ? nest_.strides[nest_.rank - 2][operand] : 0;
  }
  int64_t column_stride(int operand) const { return nest_.strides[nest_.rank - 1][operand]; }

  Rectangle part_of(int operand, const Tile& tile) const {
    const int64_t offset =
        tile.offsets[operand] + tile.top * row_stride(operand) + tile.left * column_stride(operand);
    return {nest_.data[operand] + offset * nest_.width[operand], row_stride(operand), column_stride(operand)};
  }

  template <class Task>
  void share_out(int64_t cost_per_element, const Task& task) const {
    if (nest_.size == rows_ * columns_) return task(0, 1);
    const int64_t planes = nest_.size / (height_ * length_);
    parallel_for(planes * divide_up(height_, rows_) * divide_up(length_, columns_),
                 rows_ * columns_ * cost_per_element, task);
  }

  // Visits the tiles with numbers in [number, last).
  template <class Visit>
  void walk(int64_t number, int64_t last, const Visit& visit) const {
    Tile tile;
    int64_t plane = tile.top = tile.left = 0;
    if (number > 0) {
      const int64_t across = divide_up(length_, columns_), down = divide_up(height_, rows_);
      plane = number / across / down;
      tile.top = number / across % down * rows_;
      tile.left = number % across * columns_;
    }
    locate(nest_, nest_.operands, plane * height_ * length_, tile.offsets);
    for (; number < last; ++number) {
      tile.rows = smaller(rows_, height_ - tile.top);
      tile.columns = smaller(columns_, length_ - tile.left);
      visit(tile);
      if ((tile.left += tile.columns) < length_) continue;
      tile.left = 0;
      if ((tile.top += tile.rows) < height_ || number + 1 == last) continue;
      tile.top = 0;
      locate(nest_, nest_.operands, ++plane * height_ * length_, tile.offsets);
    }
  }

  template <class Work>
  void run(int64_t first, int64_t last, const Work& work) const {
    alignas(64) char scratch[kScratchBytes];
    char* slots[kCapacity + kMaxRegisters];
    for (int slot = nest_.operands; slot < slots_; ++slot) slots[slot] = scratch + slot * slot_bytes_;
    // What each buffer holds, so that an operand that repeats is copied once.
    struct {
      const char* data;
      int64_t rows, columns;
    } held[kCapacity];
    for (int operand = 0; operand < nest_.operands; ++operand) held[operand].data = nullptr;
    const auto copy_part = loops().copy;

    walk(first, last, [&](const Tile& tile) {
      const int64_t rows = tile.rows, columns = tile.columns;
      for (int operand = 0; operand < nest_.operands; ++operand) {
        const Rectangle part = part_of(operand, tile);
        const bool consecutive = part.column_stride == 1 && (rows == 1 || part.row_stride == columns);
        slots[operand] = consecutive ? part.data : scratch + operand * slot_bytes_;
        auto& buffer = held[operand];
        if (consecutive || operand < outputs_) continue;
        if (buffer.data == part.data && buffer.columns == columns && buffer.rows >= rows) continue;
        copy_part({slots[operand], columns, 1}, part, nest_.width[operand], rows, columns);
        buffer = {part.data, rows, columns};
      }
      work(slots, rows * columns);
      for (int operand = 0; operand < outputs_; ++operand) {
        const Rectangle part = part_of(operand, tile);
        if (slots[operand] != part.data)
          copy_part(part, {slots[operand], columns, 1}, nest_.width[operand], rows, columns);
      }
    });
  }

  const LoopNest<kCapacity>& nest_;
  const int outputs_, slots_;
  const int64_t height_, length_;
  int slot_bytes_;
  int64_t rows_ = 1, columns_;
};

}  // namespace felloe::cpu
