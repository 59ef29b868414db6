// Filesystems, block caches, and what is saved through them.
#include "api/guard.h"
#include "fs/filesystem.h"
#include "graph/serialize.h"
#include "io/npy.h"

using namespace felloe;

struct FL_File {
  std::unique_ptr<fs::File> file;
};

struct FL_BlockCache {
  std::shared_ptr<fs::Cache> cache;
};

namespace {

std::shared_ptr<fs::Filesystem> filesystem_for(const char* uri) {
  return fs::filesystem_for(FL_REQUIRED(uri));
}

}  // namespace

void FL_RegisterFilesystem(const FL_Filesystem* table, FL_Status* status) {
  guard(status, [&] { fs::register_table(*FL_REQUIRED(table)); });
}

void FL_LoadFilesystemPlugin(const char* path, FL_Status* status) {
  guard(status, [&] { fs::load_plugin(FL_REQUIRED(path)); });
}

void FL_UnregisterFilesystem(const char* scheme, FL_Status* status) {
  guard(status, [&] { fs::unregister(FL_REQUIRED(scheme)); });
}

FL_StringList* FL_FilesystemSchemes(FL_Status* status) {
  return guard(status, [&] { return new FL_StringList{fs::schemes()}; });
}

void FL_StatFile(const char* uri, FL_FileInfo* info, FL_Status* status) {
  guard(status, [&] { *FL_REQUIRED(info) = filesystem_for(uri)->stat(uri); });
}

FL_File* FL_OpenFile(const char* uri, FL_Status* status) {
  return guard(status, [&] { return new FL_File{filesystem_for(uri)->open(uri)}; });
}

void FL_CloseFile(FL_File* file) { delete file; }

int64_t FL_FileRead(FL_File* file, int64_t offset, int64_t count, void* buffer, FL_Status* status) {
  return guard(status, [&]() -> int64_t {
    fs::File& source = *FL_REQUIRED(file)->file;
    if (offset < 0 || count < 0 || count > INT64_MAX - offset)
      invalid("cannot read ", count, " bytes at offset ", offset);
    if (count == 0) return 0;
    const int64_t got = source.read(offset, count, static_cast<char*>(FL_REQUIRED(buffer)));
    if (got < count)
      *status = {FL_OUT_OF_RANGE, join({"the file ended after ", got, " of ", count, " bytes"})};
    return got;
  });
}

void FL_WriteFile(const char* uri, const void* data, int64_t count, FL_Status* status) {
  guard(status, [&] {
    if (count < 0) invalid("cannot write ", count, " bytes");
    filesystem_for(uri)->write(
        uri, {static_cast<const char*>(count ? FL_REQUIRED(data) : ""), static_cast<size_t>(count)});
  });
}

FL_Tensor* FL_LoadNpy(FL_Context* context, const char* uri, const char* device, FL_Status* status) {
  return guard(status,
               [&] { return load_npy(FL_REQUIRED(uri), FL_REQUIRED(context)->device(device)).detach(); });
}

void FL_SaveNpy(FL_Tensor* tensor, const char* uri, FL_Status* status) {
  guard(status, [&] { save_npy(*FL_REQUIRED(tensor), FL_REQUIRED(uri)); });
}

void FL_FunctionSave(const FL_Function* function, const char* uri, FL_Status* status) {
  guard(status, [&] { filesystem_for(uri)->write(uri, serialize(*FL_REQUIRED(function))); });
}

FL_Function* FL_FunctionLoad(FL_Context* context, const char* uri, const char* device, FL_Status* status) {
  return guard(status, [&] {
    const Device& place = FL_REQUIRED(context)->device(device);
    const auto filesystem = filesystem_for(uri);
    const auto file = filesystem->open(uri);
    const int64_t size = filesystem->stat(uri).size;
    if (size > cpu_device().memory_bytes)
      fail(FL_RESOURCE_EXHAUSTED, "'", uri, "' has ", size, " bytes, which is more than memory");
    const Ref buffer = new_file_buffer(size);
    const int64_t read = file->read(0, size, buffer->data);
    try {
      return new Function(parse_function(*context, *buffer, read, place));
    } catch (const Error& error) {
      fail(error.code, "'", uri, "': ", error.message);
    }
  });
}

FL_BlockCache* FL_NewBlockCache(const char* scheme, int64_t block_size, int64_t max_bytes,
                                double max_staleness, double (*clock)(void*), void* clock_state,
                                FL_Status* status) {
  return guard(status, [&] {
    return new FL_BlockCache{
        fs::attach_cache(FL_REQUIRED(scheme), {block_size, max_bytes, max_staleness, clock, clock_state})};
  });
}

void FL_DeleteBlockCache(FL_BlockCache* cache) {
  if (cache) fs::detach_cache(*cache->cache);
  delete cache;
}

void FL_BlockCacheGetStats(const FL_BlockCache* cache, FL_BlockCacheStats* stats) {
  *stats = cache->cache->stats();
}
