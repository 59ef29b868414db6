// Files by URI scheme. This layer knows nothing of tensors. Everything here may be called from several
// threads.
#pragma once

#include <memory>

#include "core/error.h"

namespace felloe::fs {

class File {
 public:
  virtual ~File() = default;
  // Returns fewer than `count` bytes only at the end of the file.
  virtual int64_t read(int64_t offset, int64_t count, char* buffer) = 0;
};

class Filesystem {
 public:
  virtual ~Filesystem() = default;
  virtual FL_FileInfo stat(const std::string& uri) = 0;
  virtual std::unique_ptr<File> open(const std::string& uri) = 0;
  virtual void write(const std::string& uri, std::string_view content) = 0;
};

struct CacheOptions {
  int64_t block_size;
  int64_t max_bytes;
  double max_staleness;
  double (*clock)(void* state);
  void* clock_state;
};

class Cache : public Filesystem {
 public:
  virtual FL_BlockCacheStats stats() = 0;
  // Empties the cache and ends its thread. From then on it passes reads through, and never calls its clock.
  virtual void close() = 0;
};

std::shared_ptr<Filesystem> make_local_filesystem();
std::shared_ptr<Cache> make_block_cache(std::shared_ptr<Filesystem> inner, const CacheOptions& options);

// The registry. A build without the layer has absent.cc in its place.
std::shared_ptr<Filesystem> filesystem_for(std::string_view uri);
void register_table(const FL_Filesystem& table);
void load_plugin(const char* path);
void unregister(std::string_view scheme);
std::vector<std::string> schemes();
std::shared_ptr<Cache> attach_cache(std::string_view scheme, const CacheOptions& options);
void detach_cache(Cache& cache);

}  // namespace felloe::fs
