#include "terminal.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <iomanip>
#include <memory>
#include <sstream>
#include <system_error>
#include <utility>

#include "kvsift/bytes.h"
#include "kvsift/host.h"

namespace kvsift::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> bar_is_drawn = false;

std::string Printable(std::string text) {
  std::erase_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  return text;
}

double SecondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// A token costs more the later it comes, so the time so far is fitted as a * n + b * n * n.
class TimeLeft {
 public:
  double After(size_t done, size_t total) {
    if (!points_.empty() && static_cast<double>(done) < points_.back().first) points_.clear();
    if (!points_.empty() && static_cast<double>(done) == points_.back().first) points_.pop_back();
    // What came before the first report, such as loading, says nothing of the pace.
    if (points_.empty()) start_ = Clock::now();
    const auto [last, seconds] = points_.emplace_back(static_cast<double>(done), SecondsSince(start_));
    const auto [middle, half_seconds] = points_[points_.size() / 2];
    const double first = points_.front().first;
    if (last == first) return -1;
    const double pace = seconds / (last - first);
    const double growth =
        middle > first && middle < last ? std::max(0.0, (pace - half_seconds / (middle - first)) / (last - middle)) : 0;
    const auto end = static_cast<double>(total);
    return (pace + growth * (end - last)) * (end - first) - seconds;
  }

 private:
  Clock::time_point start_;
  std::vector<std::pair<double, double>> points_;
};

void DrawProgress(const std::string& label, const char* unit, size_t done, size_t total, Clock::time_point start,
                  double left = -1) {
  if (done == total) {
    ClearProgress();
    return;
  }
  constexpr size_t kWidth = 24;
  const size_t filled = kWidth * done / total;
  const std::string bar = std::string(filled, '#') + std::string(kWidth - filled, '.');
  const std::string rest = left < 0 ? "" : ", about " + Fixed(left, 0) + " s left";
  std::fprintf(stderr, "\r%s [%s] %zu/%zu %s, %.0f s%s\033[K", label.c_str(), bar.c_str(), done, total, unit,
               SecondsSince(start), rest.c_str());
  bar_is_drawn = true;
}

}  // namespace

void Print(std::string_view text) {
  ClearProgress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

void PrintGenerated(std::string_view text) { Print(IsTerminal(stdout) ? Printable(std::string(text)) : text); }

void Note(std::string_view line) {
  ClearProgress();
  std::fprintf(stderr, "%s\n", std::string(line).c_str());
}

void NoteInPart(std::string_view text) {
  if (text.empty()) return;
  ClearProgress();
  std::fputs(Printable(std::string(text)).c_str(), stderr);
}

std::string OnOneLine(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return text;
}

std::string Fixed(double value, int decimals) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << value;
  return out.str();
}

Observer TerminalObserver(std::string label, bool streams) {
  Observer observer;
  if (streams) {
    // Thinking goes to stderr, and the answer starts a line of its own after it.
    const auto has_thought = std::make_shared<bool>();
    observer.on_reasoning = [=](std::string_view text) {
      *has_thought = *has_thought || !text.empty();
      NoteInPart(text);
    };
    observer.on_text = [=](std::string_view text) {
      if (!text.empty() && std::exchange(*has_thought, false)) NoteInPart("\n");
      PrintGenerated(text);
    };
  }
  if (IsTerminal(stderr)) {
    observer.on_progress = [name = std::move(label), start = Clock::now(), left = TimeLeft()](size_t done,
                                                                                              size_t total) mutable {
      DrawProgress(name, "tokens", done, total, start, left.After(done, total));
    };
  }
  return observer;
}

Observer TrialObserver(std::string label) {
  constexpr std::chrono::seconds kLineInterval(30);
  return {.on_progress = [=, name = std::move(label), start = Clock::now(), next = Clock::now()](size_t done,
                                                                                                 size_t total) mutable {
    if (IsTerminal(stderr)) {
      DrawProgress(name, "trials", done, total, start);
    } else if (Clock::now() >= next || done == total) {
      Note(name + ": " + std::to_string(done) + "/" + std::to_string(total) + " trials");
      next = Clock::now() + kLineInterval;
    }
  }};
}

DownloadProgress DownloadObserver() {
  return [current = std::string(), start = Clock::now(), next = Clock::now()](const std::string& file, size_t done,
                                                                              size_t total) mutable {
    if (std::exchange(current, file) != file) Note("downloading " + Printable(file) + ", " + FormatBytes(total));
    if (!IsTerminal(stderr) || (Clock::now() < next && done < total)) return;
    next = Clock::now() + std::chrono::milliseconds(100);
    DrawProgress("", "KiB", done >> 10, total >> 10, start);
  };
}

void ClearProgress() {
  if (bar_is_drawn.exchange(false)) std::fputs("\r\033[K", stderr);
}

}  // namespace kvsift::cli
