#include "eval/tasks/draws.h"

#include <xxhash.h>

#include <array>

#include "base/strings.h"
#include "eval/tasks/sample.h"

namespace kvsift {
namespace {

constexpr auto kAdjectives = std::to_array<std::string_view>(
    {"amber",   "ancient", "bitter",  "bold",   "brave",  "brisk",  "broken",  "calm",    "clever", "cloudy", "crooked",
     "curious", "damp",    "distant", "dusty",  "eager",  "empty",  "faint",   "fierce",  "frozen", "gentle", "golden",
     "grand",   "heavy",   "hidden",  "hollow", "humble", "hungry", "idle",    "jolly",   "lively", "lonely", "lucky",
     "mellow",  "merry",   "narrow",  "nimble", "noble",  "pale",   "patient", "plain",   "polite", "proud",  "purple",
     "quiet",   "rapid",   "rough",   "royal",  "rusty",  "salty",  "scarlet", "shallow", "silent", "silver", "sleepy",
     "smooth",  "steep",   "stormy",  "sturdy", "tender", "tidy",   "velvet",  "weary",   "wooden"});

constexpr auto kNouns = std::to_array<std::string_view>(
    {"anchor", "apple",  "arrow",   "badger",  "barrel", "basket", "beacon", "blanket", "bridge",  "bucket",  "button",
     "cabin",  "camel",  "candle",  "canyon",  "carpet", "castle", "cellar", "chimney", "compass", "cricket", "dolphin",
     "dragon", "engine", "falcon",  "feather", "fiddle", "forest", "garden", "glacier", "hammer",  "helmet",  "jacket",
     "kettle", "ladder", "lantern", "lemon",   "magnet", "marble", "meadow", "mirror",  "monkey",  "orchard", "otter",
     "palace", "parrot", "pebble",  "pencil",  "pillow", "planet", "rabbit", "ribbon",  "rocket",  "saddle",  "spider",
     "temple", "tiger",  "trumpet", "tunnel",  "valley", "violin", "wagon",  "walnut",  "window"});

}  // namespace

std::string Digest(std::string_view content) { return Cat(std::hex, XXH3_64bits(content.data(), content.size())); }

Draws::Draws(std::string_view seed) : bits_(XXH3_64bits(seed.data(), seed.size())) {}

template <typename Maker>
std::string Draws::Fresh(const Maker& make) {
  for (size_t failures = 0;; ++failures) {
    if (const auto [text, is_new] = given_.insert(make(failures)); is_new) return *text;
  }
}

std::string Draws::Spelt(size_t count, std::string_view alphabet) {
  std::string text(count, ' ');
  for (char& letter : text) letter = alphabet[Below(alphabet.size())];
  return text;
}

// Each lengthens its text when the short ones run out.
std::string Draws::Number(size_t digits) {
  return Fresh([&](size_t failures) {
    const std::string first = Spelt(1, "123456789");
    return first + Spelt(digits - 1 + failures / 8, "0123456789");
  });
}

std::string Draws::Letters(size_t count, char first) {
  std::string alphabet(26, first);
  for (size_t i = 0; i < alphabet.size(); ++i) alphabet[i] = static_cast<char>(first + i);
  return Fresh([&](size_t failures) { return Spelt(count + failures / 8, alphabet); });
}

std::string Draws::Uuid() {
  return Fresh([&](size_t /*failures*/) {
    std::string text = Spelt(36, "0123456789abcdef");
    text[8] = text[13] = text[18] = text[23] = '-';
    text[14] = '4';
    text[19] = Spelt(1, "89ab")[0];
    return text;
  });
}

std::string Draws::Compound() {
  return Fresh([&](size_t failures) {
    std::string text(kAdjectives[Below(kAdjectives.size())]);
    // In the middle, so that no compound is part of another.
    for (size_t more = 0; more < failures / 8; ++more) text += Cat('_', Spelt(2, "abcdefghijklmnopqrstuvwxyz"));
    return Cat(text, '-', kNouns[Below(kNouns.size())]);
  });
}

}  // namespace kvsift
