#pragma once
#include <gtest/gtest.h>

#include <functional>

#include "base/arithmetic.h"
#include "kvsift/bytes.h"
#include "platform/machine.h"

namespace kvsift {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

/// Expects `work` to add at most `bytes` to what the process has in memory, at its peak and as the system counts it.
/// Run something like it first, so that llama.cpp's buffers and the program's code are resident.
inline void ExpectResidentWithin(size_t bytes, const std::function<void()>& work) {
  TrimHeap();
  ResetPeakResidentBytes();
  const size_t before = ResidentBytes();
  ASSERT_GT(before, 0) << "the system does not say what is resident";
  work();
  const size_t added = SaturatingSub(PeakResidentBytes(), before);
  // A sanitizer holds on to what is freed, so there the work only has to succeed.
  if (kIsSanitized) return;
  EXPECT_LE(added, bytes);
}

/// What a session may take outside its limit: its tokens, a cut's scores, and the error of the system's count.
inline constexpr size_t kOutsideLimit = size_t{1536} << 10;

}  // namespace kvsift
