// Attention of a tile of rows that skips the pages which matter little to it.
#pragma once
#include <cstdint>
#include <span>

#include "kernels/attend.h"

namespace kvsift {

/// So many pages before a pass's own are never skipped; nor is the first.
inline constexpr size_t kNearPages = 4;

/// Enough for Attend too.
size_t SparseScratchFloats(const PagedHead& head, const PagedHead& means);

/// `near` has left its states, and `chosen` has a place for each page before its entries. Marks those whose mean draws
/// at least `threshold` of the rows' attention, or that have none, and adds the others' means to the states.
void ChoosePages(const AttendJob& near, const PagedHead& means, float threshold, std::span<uint8_t> chosen,
                 float* scratch, float* states);

/// Adds the chosen pages of `entries` to the states.
void AttendToChosen(const AttendJob& near, const PagedHead& entries, std::span<const uint8_t> chosen, float* scratch,
                    float* states);

/// All of it, for a job over a whole head in memory, whose keys are not narrow.
void AttendSparsely(AttendJob job, const PagedHead& means, float threshold, float* scratch, float* states);

}  // namespace kvsift
