// The registry of a build without the filesystem layer.
#include "fs/filesystem.h"

namespace felloe::fs {
namespace {

[[noreturn]] void absent() {
  fail(FL_UNIMPLEMENTED, "this build of felloe has no filesystem layer (FELLOE_FILESYSTEM=0)");
}

}  // namespace

std::shared_ptr<Filesystem> filesystem_for(std::string_view) { absent(); }
void register_table(const FL_Filesystem&) { absent(); }
void load_plugin(const char*) { absent(); }
void unregister(std::string_view) { absent(); }
std::vector<std::string> schemes() { absent(); }
std::shared_ptr<Cache> attach_cache(std::string_view, const CacheOptions&) { absent(); }
void detach_cache(Cache&) { absent(); }

}  // namespace felloe::fs
