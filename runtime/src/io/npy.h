// NumPy's .npy format, through the filesystem layer.
#pragma once

#include "core/tensor.h"

namespace felloe {

Ref load_npy(const std::string& uri, const Device& device);
void save_npy(Tensor& tensor, const std::string& uri);

}  // namespace felloe
