// Which filesystem serves which scheme, and the adapter for plugins' tables.
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "fs/filesystem.h"

namespace felloe::fs {
namespace {

class Plugin : public Filesystem, public std::enable_shared_from_this<Plugin> {
 public:
  explicit Plugin(const FL_Filesystem& table) : table_(table) {}
  ~Plugin() override { table_.cleanup(table_.state); }

  FL_FileInfo stat(const std::string& uri) override {
    Error status;
    FL_FileInfo info = {};
    table_.stat(table_.state, uri.c_str(), &info, &status);
    throw_if_failed(status);
    if (info.size < 0) fail(FL_INTERNAL, "the filesystem gave '", uri, "' the size ", info.size);
    return info;
  }

  std::unique_ptr<File> open(const std::string& uri) override {
    Error status;
    void* file = table_.open(table_.state, uri.c_str(), &status);
    throw_if_failed(status);
    return std::make_unique<PluginFile>(shared_from_this(), file);
  }

  void write(const std::string& uri, std::string_view content) override {
    if (!table_.write) fail(FL_UNIMPLEMENTED, "cannot write '", uri, "': its filesystem is read-only");
    Error status;
    table_.write(table_.state, uri.c_str(), content.data(), static_cast<int64_t>(content.size()), &status);
    throw_if_failed(status);
  }

 private:
  class PluginFile : public File {
   public:
    PluginFile(std::shared_ptr<Plugin> plugin, void* file) : plugin_(std::move(plugin)), file_(file) {}
    ~PluginFile() override { plugin_->table_.close(file_); }

    int64_t read(int64_t offset, int64_t count, char* buffer) override {
      Error status;
      const int64_t got = plugin_->table_.read(file_, offset, count, buffer, &status);
      if (status.code != FL_OUT_OF_RANGE) throw_if_failed(status);
      if (got < 0 || got > count || (got < count && status.code == FL_OK)) {
        fail(FL_INTERNAL, "the filesystem answered a read of ", count, " bytes with ", got, " and ",
             FL_CodeName(status.code));
      }
      return got;
    }

   private:
    const std::shared_ptr<Plugin> plugin_;
    void* const file_;
  };

  const FL_Filesystem table_;
};

struct Mount {
  std::shared_ptr<Filesystem> filesystem;
  std::shared_ptr<Cache> cache;
};

// A plugin's code, its cleanup included, must never run under this lock.
std::mutex mounts_mutex;
auto* const mounts = new std::map<std::string, Mount>{{"file", {make_local_filesystem(), nullptr}}};

// The scheme in lower case, or nothing if the text is not one.
std::string normalised(std::string_view text) {
  std::string scheme;
  for (char c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    const bool allowed_later = (c >= '0' && c <= '9') || c == '+' || c == '-' || c == '.';
    if (!(c >= 'a' && c <= 'z') && !(allowed_later && !scheme.empty())) return "";
    scheme += c;
  }
  return scheme;
}

std::vector<std::string> mounted_schemes() {
  std::vector<std::string> names;
  for (const auto& entry : *mounts) names.push_back(entry.first);
  return names;
}

Mount& mount_of(std::string_view scheme) {
  const auto found = mounts->find(normalised(scheme));
  if (found != mounts->end()) return found->second;
  fail(FL_NOT_FOUND, "no filesystem is registered for scheme '", scheme,
       "'; the known ones are: ", comma_separated(mounted_schemes()));
}

void check_table(const FL_Filesystem& table) {
  if (table.abi_version != FL_FILESYSTEM_ABI_VERSION || table.size != sizeof table) {
    fail(FL_FAILED_PRECONDITION, "the filesystem has ABI version ", table.abi_version, " and size ",
         table.size, ", but felloe needs version ", FL_FILESYSTEM_ABI_VERSION, " and size ", sizeof table,
         "; build it against this felloe.h");
  }
  const char* missing = !table.scheme    ? "scheme"
                        : !table.cleanup ? "cleanup"
                        : !table.stat    ? "stat"
                        : !table.open    ? "open"
                        : !table.read    ? "read"
                        : !table.close   ? "close"
                                         : nullptr;
  if (missing)
    fail(FL_FAILED_PRECONDITION, "the filesystem's table lacks '", missing, "', which is required");
  if (normalised(table.scheme).empty()) invalid("'", table.scheme, "' is not a URI scheme");
}

}  // namespace

std::shared_ptr<Filesystem> filesystem_for(std::string_view uri) {
  const size_t end = uri.find("://");
  const std::string scheme = end == std::string_view::npos ? "" : normalised(uri.substr(0, end));
  std::lock_guard lock(mounts_mutex);
  const Mount& mount = mount_of(scheme.empty() ? "file" : scheme);
  return mount.cache ? mount.cache : mount.filesystem;
}

void register_table(const FL_Filesystem& table) {
  check_table(table);
  std::lock_guard lock(mounts_mutex);
  const auto [entry, is_new] = mounts->try_emplace(normalised(table.scheme));
  if (!is_new) fail(FL_ALREADY_EXISTS, "a filesystem is already registered for scheme '", table.scheme, "'");
  entry->second.filesystem = std::make_shared<Plugin>(table);
}

void load_plugin(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(FL_NOT_FOUND, "cannot load the filesystem plugin: ", dlerror());
  const auto init =
      reinterpret_cast<decltype(&FL_InitFilesystemPlugin)>(dlsym(library, "FL_InitFilesystemPlugin"));
  if (!init) fail(FL_FAILED_PRECONDITION, "'", path, "' does not export FL_InitFilesystemPlugin");
  Error status;
  const FL_Filesystem* table = init(&status);
  throw_if_failed(status);
  if (!table) fail(FL_FAILED_PRECONDITION, "'", path, "' gave no filesystem table");
  register_table(*table);
}

void unregister(std::string_view scheme) {
  if (normalised(scheme) == "file") invalid("the local filesystem cannot be unregistered");
  Mount removed;
  std::lock_guard lock(mounts_mutex);
  removed = std::move(mount_of(scheme));
  mounts->erase(normalised(scheme));
}

std::vector<std::string> schemes() {
  std::lock_guard lock(mounts_mutex);
  return mounted_schemes();
}

std::shared_ptr<Cache> attach_cache(std::string_view scheme, const CacheOptions& options) {
  std::lock_guard lock(mounts_mutex);
  Mount& mount = mount_of(scheme);
  if (mount.cache) fail(FL_ALREADY_EXISTS, "scheme '", scheme, "' already has a block cache");
  return mount.cache = make_block_cache(mount.filesystem, options);
}

void detach_cache(Cache& cache) {
  cache.close();
  std::lock_guard lock(mounts_mutex);
  for (auto& entry : *mounts) {
    if (entry.second.cache.get() == &cache) entry.second.cache = nullptr;
  }
}

}  // namespace felloe::fs
