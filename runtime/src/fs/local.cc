// Local files: plain paths and "file://" URIs.
#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "fs/filesystem.h"

namespace felloe::fs {
namespace {

FL_Code code_of(int error) {
  if (error == ENOENT || error == ENOTDIR) return FL_NOT_FOUND;
  if (error == EACCES || error == EPERM || error == EROFS) return FL_PERMISSION_DENIED;
  if (error == ENOSPC || error == EDQUOT || error == EMFILE || error == ENFILE || error == ENOMEM)
    return FL_RESOURCE_EXHAUSTED;
  if (error == EISDIR || error == ESPIPE) return FL_FAILED_PRECONDITION;
  return error == ENAMETOOLONG ? FL_INVALID_ARGUMENT : FL_UNKNOWN;
}

[[noreturn]] void fail_with_errno(const char* action, const std::string& path) {
  const int error = errno;
  char text[128];
  fail(code_of(error), "cannot ", action, " '", path, "': ", strerror_r(error, text, sizeof text));
}

std::string path_of(const std::string& uri) {
  constexpr std::string_view kPrefix = "file://";
  return strncasecmp(uri.c_str(), kPrefix.data(), kPrefix.size()) == 0 ? uri.substr(kPrefix.size()) : uri;
}

class LocalFile : public File {
 public:
  // `name` is for messages.
  LocalFile(const std::string& path, int flags, std::string name) : name_(std::move(name)) {
    descriptor_ = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_with_errno("open", name_);
  }
  ~LocalFile() override { ::close(descriptor_); }

  int64_t read(int64_t offset, int64_t count, char* buffer) override {
    int64_t done = 0;
    while (done < count) {
      const ssize_t got = ::pread(descriptor_, buffer + done, count - done, offset + done);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) fail_with_errno("read", name_);
      if (got > 0) done += got;
    }
    return done;
  }

  void write(std::string_view content) {
    while (!content.empty()) {
      const ssize_t put = ::write(descriptor_, content.data(), content.size());
      if (put < 0 && errno != EINTR) fail_with_errno("write", name_);
      if (put > 0) content.remove_prefix(put);
    }
  }

 private:
  const std::string name_;
  int descriptor_;
};

class LocalFilesystem : public Filesystem {
 public:
  FL_FileInfo stat(const std::string& uri) override {
    struct stat info;
    if (::stat(path_of(uri).c_str(), &info) != 0) fail_with_errno("find", uri);
    uint64_t signature = 0;
    for (int64_t part :
         {static_cast<int64_t>(info.st_ino), info.st_size, info.st_ctim.tv_sec, info.st_ctim.tv_nsec}) {
      signature = (signature ^ static_cast<uint64_t>(part)) * 0x100000001b3;
    }
    return {info.st_size, signature};
  }

  std::unique_ptr<File> open(const std::string& uri) override {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    return std::make_unique<LocalFile>(path_of(uri), O_RDONLY | O_NONBLOCK, uri);
  }

  // Writes beside the file and renames, so that a failure leaves the old contents.
  void write(const std::string& uri, std::string_view content) override {
    char resolved[PATH_MAX];
    const std::string path = realpath(path_of(uri).c_str(), resolved) ? resolved : path_of(uri);
    struct stat old;
    const bool exists = ::stat(path.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) return LocalFile(path, O_WRONLY, uri).write(content);
    if (exists && ::access(path.c_str(), W_OK) != 0) fail_with_errno("write", uri);

    const std::string draft =
        join({path.substr(0, path.rfind('/') + 1), ".felloe-", getpid(), "-", drafts_++});
    LocalFile file(draft, O_WRONLY | O_CREAT | O_EXCL, uri);
    try {
      if (exists) ::chmod(draft.c_str(), old.st_mode & 0777);
      file.write(content);
      if (::rename(draft.c_str(), path.c_str()) != 0) fail_with_errno("write", uri);
    } catch (...) {
      ::unlink(draft.c_str());
      throw;
    }
  }

 private:
  std::atomic<int64_t> drafts_{0};
};

}  // namespace

std::shared_ptr<Filesystem> make_local_filesystem() { return std::make_shared<LocalFilesystem>(); }

}  // namespace felloe::fs
