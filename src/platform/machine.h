#pragma once
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>

#include "kvsift/host.h"

namespace kvsift {

/// The RAM that the system could still hand out, where it says; and no more than this process's control groups may
/// take. `root` is where /proc and /sys lie.
std::optional<size_t> AvailableRam(const std::string& root = "");
/// The same with the free swap.
std::optional<size_t> AvailableBytes(const std::string& root = "");

/// The part of what this process has in RAM that no file backs, or 0 where the system does not say.
size_t AnonymousBytes();

/// The most that this process has had in RAM since the last reset, or 0 where the system does not say. macOS has
/// no reset.
size_t PeakResidentBytes();
void ResetPeakResidentBytes();

/// The first of these variables that is set and not empty.
std::optional<std::string> Environment(std::initializer_list<const char*> names);

/// How many CPUs' time this process's control groups allow it, rounded up.
std::optional<size_t> CpuQuota(const std::string& root = "");

/// The physical cores that this process may run on, up to its quota: more threads would spend that waiting for each
/// other.
size_t UsableCores();

}  // namespace kvsift
