// The bookkeeping of a device's memory: segments from the driver, split into blocks and joined again.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace felloe::gpu {

class Pool {
 public:
  // The start of the smallest free block that is large enough, or null.
  char* take(int64_t bytes) {
    const auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) return nullptr;
    const auto [size, start] = *fit;
    Block& block = blocks_.at(start);
    if (size > bytes) add_free(start + bytes, {size - bytes, block.segment, true});
    free_.erase(fit);
    block.bytes = bytes;
    block.is_free = false;
    return start;
  }

  void add_segment(char* start, int64_t bytes) { add_free(start, {bytes, start, true}); }

  void give_back(char* start) {
    auto block = blocks_.find(start);
    const auto joins = [&](auto other) {
      return other->second.is_free && other->second.segment == block->second.segment;
    };
    if (const auto next = std::next(block); next != blocks_.end() && joins(next)) {
      free_.erase({next->second.bytes, next->first});
      block->second.bytes += next->second.bytes;
      blocks_.erase(next);
    }
    if (block != blocks_.begin() && joins(std::prev(block))) {
      const auto previous = std::prev(block);
      free_.erase({previous->second.bytes, previous->first});
      previous->second.bytes += block->second.bytes;
      blocks_.erase(std::exchange(block, previous));
    }
    block->second.is_free = true;
    free_.insert({block->second.bytes, block->first});
  }

  // Hands `release` each segment of which nothing is in use.
  template <class Release>
  void drop_idle_segments(Release release) {
    for (auto block = blocks_.begin(), next = block; block != blocks_.end(); block = next) {
      const bool is_last = ++next == blocks_.end() || next->second.segment != block->second.segment;
      if (!block->second.is_free || block->first != block->second.segment || !is_last) continue;
      release(block->first);
      free_.erase({block->second.bytes, block->first});
      blocks_.erase(block);
    }
  }

 private:
  struct Block {
    int64_t bytes;
    char* segment;
    bool is_free;
  };

  void add_free(char* start, const Block& block) {
    blocks_[start] = block;
    free_.insert({block.bytes, start});
  }

  std::map<char*, Block> blocks_;
  std::set<std::pair<int64_t, char*>> free_;
};

}  // namespace felloe::gpu
