// The only file that knows how the build was configured, so that all others are shared between variants.
#include "core/device.h"

const bool felloe::kBuiltWithGpu = std::string_view(FELLOE_BACKEND) != "cpu";
const bool felloe::kBuiltWithBlas = FELLOE_BLAS;

const char* FL_Version() { return FELLOE_VERSION; }

#define FL_TEXT(value) #value
#define FL_SWITCH(value) FL_TEXT(value)

const char* FL_BuildInfo() {
  return "version=" FELLOE_VERSION "\n"
         "backend=" FELLOE_BACKEND "\n"
         "gpu_architectures=" FELLOE_GPU_ARCHITECTURES "\n"
         "gpu_compiler=" FELLOE_GPU_COMPILER "\n"
         "compiler=" FELLOE_COMPILER "\n"
         "blas=" FL_SWITCH(FELLOE_BLAS) "\n"
         "filesystem=" FL_SWITCH(FELLOE_FILESYSTEM) "\n";
}
