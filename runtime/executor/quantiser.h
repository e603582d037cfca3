// Quantises a checkpoint's matrices on the device that will use them.
#pragma once

#include <functional>

#include "runtime/checkpoint/quantised_form.h"
#include "runtime/device/memory.h"
#include "runtime/executor/backend.h"
#include "runtime/plan/packing.h"

namespace mpk {

class Quantiser {
 public:
  /// It holds at most `staging_bytes` of floats on the device, or one row, and their codes. A
  /// larger matrix that has a tensor scale is sent twice, since that scale depends on all of it.
  Quantiser(Device device, Backend& backend, Stream stream, i64 staging_bytes)
      : device_(device), backend_(&backend), stream_(stream), staging_bytes_(staging_bytes) {}

  /// Passes the codes to `take`, some rows at a time, in order. They are in the device's memory
  /// until it returns. Gives `form.all_scales()`, whose blocks must lie within a row.
  std::vector<HostTensor> quantise(const HostTensor& matrix, const QuantisedForm& form,
                                   const std::function<void(const RowRange&)>& take);

 private:
  /// Sends these rows to the device. Gives the job that encodes them, and their largest magnitude.
  std::pair<QuantiseJob, float> stage(const HostTensor& matrix, const QuantisedForm& form,
                                      i64 first, i64 count);

  Device device_;
  Backend* backend_;
  Stream stream_;
  i64 staging_bytes_;
  Memory values_, maxima_, codes_, scales_;
  std::vector<u32> host_maxima_;
};

}  // namespace mpk
