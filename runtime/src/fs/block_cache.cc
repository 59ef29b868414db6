// A least-recently-used cache of fixed-size blocks, in front of any filesystem.
// Neither a fetch nor the clock is ever called under the lock.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <map>
#include <optional>
#include <shared_mutex>

#include "core/worker.h"
#include "fs/filesystem.h"

namespace felloe::fs {
namespace {

constexpr int64_t kMaxBlockSize = int64_t{1} << 30;

// What a file was when it was opened. Later openings have higher numbers.
struct Version {
  std::string uri;
  FL_FileInfo info;
  uint64_t opening;
};

struct Block {
  std::string uri;
  int64_t index;
  double fetched_at;
  std::string bytes;  // Written by the one reader that fetches it, before `fetched` finishes.
  Completion fetched;
  std::optional<std::list<Block*>::iterator> place;  // Set while its bytes count against the limit.
};
using BlockPtr = std::shared_ptr<Block>;

// The blocks and their order of use. The caller holds `mutex`.
struct Store {
  struct CachedFile {
    Version version;
    std::map<int64_t, BlockPtr> blocks;
  };

  bool holds(const Block& block) const {
    const auto file = files.find(block.uri);
    if (file == files.end()) return false;
    const auto found = file->second.blocks.find(block.index);
    return found != file->second.blocks.end() && found->second.get() == &block;
  }

  void drop_block(Block& block) {
    if (block.place) {
      stats.bytes -= static_cast<int64_t>(block.bytes.size());
      --stats.blocks;
      recent.erase(*block.place);
      block.place.reset();
    }
    const auto file = files.find(block.uri);
    file->second.blocks.erase(int64_t{block.index});
    if (file->second.blocks.empty()) files.erase(file);
  }

  void drop_file(std::string uri) {
    while (files.count(uri)) drop_block(*files[uri].blocks.begin()->second);
  }

  // Drops an older version of the file. Returns false if the cache has moved on to a newer one.
  bool accept(const Version& version) {
    const auto file = files.find(version.uri);
    if (file == files.end()) return true;
    const Version& cached = file->second.version;
    if (cached.info.signature == version.info.signature && cached.info.size == version.info.size) return true;
    if (cached.opening > version.opening) return false;
    drop_file(version.uri);
    return true;
  }

  void admit(Block& block, int64_t max_bytes) {
    block.place = recent.insert(recent.begin(), &block);
    stats.bytes += static_cast<int64_t>(block.bytes.size());
    ++stats.blocks;
    while (stats.bytes > max_bytes) drop_block(*recent.back());
  }

  std::mutex mutex;
  std::condition_variable closing;
  std::shared_mutex clock_in_use;
  std::map<std::string, CachedFile> files;
  std::list<Block*> recent;
  FL_BlockCacheStats stats = {};
};

class BlockCache : public Cache, public std::enable_shared_from_this<BlockCache> {
 public:
  BlockCache(std::shared_ptr<Filesystem> inner, const CacheOptions& options)
      : inner_(std::move(inner)), options_(options) {
    if (options.max_staleness > 0) pruner_.emplace().post([this] { prune_until_closed(); });
  }
  ~BlockCache() override { close(); }

  FL_FileInfo stat(const std::string& uri) override { return inner_->stat(uri); }

  std::unique_ptr<File> open(const std::string& uri) override {
    const Version version = {uri, inner_->stat(uri), ++openings_};
    auto file = std::make_unique<Reader>(shared_from_this(), inner_->open(uri), version);
    Store& store = store_.get();
    std::lock_guard lock(store.mutex);
    store.accept(version);
    return file;
  }

  void write(const std::string& uri, std::string_view content) override {
    inner_->write(uri, content);
    Store& store = store_.get();
    std::lock_guard lock(store.mutex);
    store.drop_file(uri);
  }

  FL_BlockCacheStats stats() override {
    Store& store = store_.get();
    std::lock_guard lock(store.mutex);
    return store.stats;
  }

  void close() override {
    Store& store = store_.get();
    {
      std::lock_guard lock(store.mutex);
      closed_ = true;
      while (!store.files.empty()) store.drop_file(store.files.begin()->first);
    }
    store.closing.notify_all();
    pruner_.reset();
    std::lock_guard wait_for_readers(store.clock_in_use);
  }

 private:
  class Reader : public File {
   public:
    Reader(std::shared_ptr<BlockCache> cache, std::unique_ptr<File> file, Version version)
        : cache_(std::move(cache)), file_(std::move(file)), version_(std::move(version)) {}

    int64_t read(int64_t offset, int64_t count, char* buffer) override {
      const int64_t block_size = cache_->options_.block_size;
      int64_t done = 0;
      while (done < count && offset + done < version_.info.size) {
        const BlockPtr block = cache_->get(version_, (offset + done) / block_size, *file_);
        if (!block) return done + file_->read(offset + done, count - done, buffer + done);
        const int64_t start = (offset + done) % block_size;
        const int64_t taken = smaller(count - done, static_cast<int64_t>(block->bytes.size()) - start);
        if (taken <= 0) break;
        std::memcpy(buffer + done, block->bytes.data() + start, taken);
        done += taken;
      }
      return done;
    }

   private:
    const std::shared_ptr<BlockCache> cache_;
    const std::unique_ptr<File> file_;
    const Version version_;
  };

  double now() {
    if (options_.max_staleness == 0) return 0;
    std::shared_lock lock(store_.get().clock_in_use);
    if (options_.clock && !closed_) return options_.clock(options_.clock_state);
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  bool is_stale(const Block& block, double time) const {
    return block.place && time - block.fetched_at > options_.max_staleness;
  }

  // Returns null if this reader must go round the cache.
  BlockPtr get(const Version& version, int64_t index, File& file) {
    const double time = now();
    Store& store = store_.get();
    std::unique_lock lock(store.mutex);
    if (closed_ || !store.accept(version)) return nullptr;
    const auto entry = [&]() -> BlockPtr& {
      return store.files.try_emplace(version.uri, Store::CachedFile{version, {}}).first->second.blocks[index];
    };
    BlockPtr block = entry();
    if (block && !is_stale(*block, time)) {
      ++store.stats.hits;
      if (block->place) store.recent.splice(store.recent.begin(), store.recent, *block->place);
      lock.unlock();
    } else {
      if (block) store.drop_file(version.uri);
      block = entry() = BlockPtr(new Block{version.uri, index, time, {}, {}, {}});
      ++store.stats.fetches;
      lock.unlock();
      fetch(*block, version.info.size, file);
    }
    throw_if_failed(block->fetched.wait());
    return block;
  }

  void fetch(Block& block, int64_t file_size, File& file) {
    Error outcome;
    try {
      const int64_t start = block.index * options_.block_size;
      block.bytes.resize(smaller(options_.block_size, file_size - start));
      block.bytes.resize(file.read(start, static_cast<int64_t>(block.bytes.size()), block.bytes.data()));
    } catch (...) {
      outcome = current_error();
    }
    Store& store = store_.get();
    std::lock_guard lock(store.mutex);
    const bool failed = outcome.code != FL_OK;
    block.fetched.finish(std::move(outcome));
    if (!store.holds(block)) return;
    if (failed) return store.drop_block(block);
    store.admit(block, options_.max_bytes);
  }

  void prune_until_closed() {
    const std::chrono::duration<double> interval(std::clamp(options_.max_staleness / 2, 0.01, 1.0));
    Store& store = store_.get();
    std::unique_lock lock(store.mutex);
    while (!store.closing.wait_for(lock, interval, [this] { return closed_.load(); })) {
      lock.unlock();
      const double time = now();
      lock.lock();
      for (auto next = store.files.begin(); next != store.files.end();) {
        const auto& [uri, file] = *next++;
        const auto is_old = [&](const auto& entry) { return is_stale(*entry.second, time); };
        if (std::any_of(file.blocks.begin(), file.blocks.end(), is_old)) store.drop_file(uri);
      }
    }
  }

  const std::shared_ptr<Filesystem> inner_;
  const CacheOptions options_;
  std::atomic<uint64_t> openings_{0};
  std::atomic<bool> closed_{false};
  PerProcess<Store> store_;
  std::optional<Worker> pruner_;
};

}  // namespace

std::shared_ptr<Cache> make_block_cache(std::shared_ptr<Filesystem> inner, const CacheOptions& options) {
  if (options.block_size < 1 || options.block_size > kMaxBlockSize) {
    invalid("the block size must be from 1 to ", kMaxBlockSize, ", not ", options.block_size);
  }
  if (options.max_bytes < 0) invalid("the byte limit must not be negative, but is ", options.max_bytes);
  if (!(options.max_staleness >= 0)) invalid("the staleness limit must be 0 or more seconds");
  return std::make_shared<BlockCache>(std::move(inner), options);
}

}  // namespace felloe::fs
