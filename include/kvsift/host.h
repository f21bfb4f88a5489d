// What a program around the library needs of its system, so that it needs none of that system's headers.
#pragma once
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace kvsift {

bool IsTerminal(std::FILE* stream);
/// To standard error. A signal's handler may call it.
void WriteUnbuffered(std::string_view text);

/// Returns to the system what the C library has kept of freed memory.
void TrimHeap();
/// Before any thread starts. Other threads' heaps would keep some megabytes of what a cut has freed.
void UseOneHeap();

/// Makes the folder and its missing parents, each for the owner alone: what kvsift keeps there holds users' text.
std::error_code MakePrivateFolder(const std::filesystem::path& folder);

std::string HostName();
bool IsIpAddress(const std::string& text);

}  // namespace kvsift
