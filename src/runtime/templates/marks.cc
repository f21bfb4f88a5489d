#include "runtime/templates/marks.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <random>

#include "base/json.h"
#include "base/strings.h"
#include "chat.h"
#include "runtime/templates/valid_chat.h"

namespace kvsift {
namespace {

// A word is the secret, one of these, a number, and kWordEnd. All are letters or digits, which no filter escapes.
constexpr char kTextBegin = 'b';
constexpr char kTextEnd = 'e';
constexpr char kGuard = 'g';
constexpr char kImage = 'i';
constexpr char kTool = 't';
constexpr char kWordEnd = 'z';

constexpr size_t kMaxJsonDepth = 128;

struct FoundWord {
  char kind;
  size_t number;
  size_t at;  // In the text without words.
};

/// A rendering without its words, and for each byte whether llama.cpp knows it to be the caller's.
struct Stripped {
  std::string text;
  std::vector<bool> is_input;
  std::vector<FoundWord> words;
};

Stripped Strip(const common_chat_prompt& rendered, std::string_view secret) {
  const std::string marked = rendered.str();
  std::vector<bool> is_input;
  for (const common_chat_prompt_part& part : rendered.parts)
    is_input.resize(is_input.size() + part.text.size(), part.is_input);
  Stripped out;
  for (size_t done = 0; done < marked.size();) {
    const size_t at = std::min(marked.find(secret, done), marked.size());
    out.text.append(marked, done, at - done);
    for (; done < at; ++done) out.is_input.push_back(is_input[done]);
    if (at == marked.size()) break;
    const size_t end = marked.find(kWordEnd, at + secret.size());
    if (end == std::string::npos) throw InputError("the chat template cuts its messages short.");
    FoundWord& word = out.words.emplace_back(marked[at + secret.size()], 0, out.text.size());
    std::from_chars(&marked[at + secret.size() + 1], &marked[end], word.number);
    if (word.kind == kImage) out.is_input.resize((out.text += kImageText).size(), true);
    done = end + 1;
  }
  return out;
}

/// Some templates spell a token from a message's role, which llama.cpp counts as the caller's.
bool IsTemplatesOwn(const Stripped& stripped, TokenRange bytes) {
  std::string input;
  for (size_t at = bytes.begin; at < bytes.end; ++at) {
    if (stripped.is_input[at]) input += stripped.text[at];
  }
  constexpr std::array<std::string_view, 5> kRoles = {"", "system", "user", "assistant", "tool"};
  return std::ranges::count(kRoles, Lowercase(input)) > 0;
}

void FindSpecials(const Vocabulary& vocabulary, const Stripped& stripped, PromptText& prompt) {
  std::map<size_t, size_t> guards;
  for (const FoundWord& word : stripped.words) {
    if (word.kind == kGuard) guards[word.at] = word.number;
    if (word.kind == kImage) prompt.specials.push_back({{word.at, word.at + kImageText.size()}, {}, word.number});
  }
  for (size_t done = 0; const auto control = vocabulary.FindControl(stripped.text, done); done = control->end) {
    const auto guard = guards.find(control->begin);
    const bool is_guarded = guard != guards.end() && std::cmp_equal(guard->second, control->token);
    const TokenRange bytes{control->begin, control->end};
    if (!is_guarded && IsTemplatesOwn(stripped, bytes)) prompt.specials.push_back({bytes, control->token});
  }
  std::ranges::sort(prompt.specials, {}, [](const PromptText::Special& special) { return special.bytes.begin; });
}

void FindPlaces(const Chat& chat, std::span<const FoundWord> words, PromptText& prompt) {
  std::map<size_t, size_t> begins;
  for (const auto& [kind, number, at] : words) {
    if (kind == kTool) prompt.tools.push_back(at);
    if (kind == kTextBegin) begins[number] = at;
    if (kind != kTextEnd || !begins.contains(number)) continue;
    const TokenRange bytes{begins.extract(number).mapped(), at};
    const Role role = chat.messages.at(number).role;
    if (number == 0 && role == Role::kSystem) {
      prompt.system = prompt.system.value_or(bytes);
    } else if (number + 1 == chat.messages.size() && Continues(chat)) {
      prompt.continued = bytes;
    } else {
      prompt.turns.push_back(bytes);
    }
  }
}

}  // namespace

Marks::Marks(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  std::random_device random;
  secret_ = Cat('q', std::hex, uint64_t{random()} << 32 | random() | uint64_t{1} << 63);
}

std::string Marks::Word(char kind, size_t number) const { return secret_ + kind + std::to_string(number) + kWordEnd; }

std::string Marks::Guarded(std::string_view text) {
  std::string guarded;
  size_t done = 0;
  for (; const auto control = vocabulary_.FindControl(text, done); done = control->end) {
    guarded.append(text.substr(done, control->begin - done)).append(Word(kGuard, control->token));
    guarded += text.substr(control->begin, control->end - control->begin);
  }
  return guarded.append(text.substr(done));
}

std::string Marks::GuardedJson(const std::string& text) {
  try {
    const Json parsed = ParseJson(text, kMaxJsonDepth);
    const auto guard = [&](const auto& self, const Json& json) -> Json {
      if (json.is_string()) return Guarded(json.get_ref<const std::string&>());
      if (!json.is_structured()) return json;
      Json guarded(json.type());
      for (const auto& item : json.items())
        (json.is_array() ? guarded.emplace_back() : guarded[Guarded(item.key())]) = self(self, item.value());
      return guarded;
    };
    const Json guarded = guard(guard, parsed);
    return guarded == parsed ? Guarded(text) : DumpJson(guarded);
  } catch (const Json::exception&) {
    return Guarded(text);
  } catch (const JsonPastLimit& error) {
    throw InputError(Cat("the JSON of a tool or a call ", error.what(), "."));
  }
}

Message Marks::MarkContent(const Message& message, std::optional<size_t> place, size_t& images) {
  const std::string_view content = message.content;
  // What goes before the byte at each offset, in order. An empty word is a joint.
  std::multimap<size_t, std::string> words;
  const std::string_view core = Trim(content);
  TokenRange text{content.size(), 0};
  if (!core.empty())
    text = {static_cast<size_t>(core.data() - content.data()), core.data() - content.data() + core.size()};
  for (const MessageImage& image : message.images)
    text = {std::min(text.begin, image.offset), std::max(text.end, image.offset)};
  if (core.empty() && message.images.empty()) place.reset();
  if (place) words.emplace(text.begin, Word(kTextBegin, *place));
  for (const MessageImage& image : message.images) words.emplace(image.offset, Word(kImage, images++));
  if (place) words.emplace(text.end, Word(kTextEnd, *place));
  for (const size_t joint : message.joints) words.emplace(joint, "");

  Message marked{message.role, ""};
  size_t done = 0;
  for (const auto& [offset, word] : words) {
    marked.content += Guarded(content.substr(done, offset - done)) + word;
    if (word.empty() && message.images.empty()) marked.joints.push_back(marked.content.size());
    done = offset;
  }
  marked.content += Guarded(content.substr(done));
  return marked;
}

Chat Marks::Mark(const Chat& chat, bool places) {
  Chat marked = chat;
  size_t images = 0;
  for (size_t index = 0; index < chat.messages.size(); ++index) {
    const Message& message = chat.messages[index];
    Message& copy = marked.messages[index] = MarkContent(message, places ? std::optional(index) : std::nullopt, images);
    copy.reasoning = Guarded(message.reasoning);
    for (const std::string& name : message.found_tools) copy.found_tools.push_back(Guarded(name));
    copy.name = Guarded(message.name);
    copy.tool_call_id = Guarded(message.tool_call_id);
    for (const ToolCall& call : message.tool_calls)
      copy.tool_calls.push_back({Guarded(call.name), GuardedJson(call.arguments), Guarded(call.id)});
  }
  for (Tool& tool : marked.tools) {
    tool = {Guarded(tool.name), Guarded(tool.description), GuardedJson(tool.parameters), false, tool.is_deferred};
    const std::string_view core = Trim(tool.description);
    // Templates look a call's tool up by its name, so that is the last resort.
    if (places && core.empty()) tool.name += Word(kTool, 0);
    if (places && !core.empty()) tool.description.insert(core.data() - tool.description.data(), Word(kTool, 0));
  }
  marked.template_arguments = GuardedJson(chat.template_arguments);
  return marked;
}

PromptText Marks::Resolve(const Chat& chat, const common_chat_prompt& rendered) const {
  Stripped stripped = Strip(rendered, secret_);
  PromptText prompt;
  for (const Message& message : chat.messages) {
    for (const MessageImage& image : message.images) {
      const auto is_its = [&](const FoundWord& word) {
        return word.kind == kImage && word.number == prompt.images.size();
      };
      if (std::ranges::none_of(stripped.words, is_its))
        throw InputError("the chat template has no place for a message that has an image.");
      prompt.images.push_back(image.image);
    }
  }
  FindSpecials(vocabulary_, stripped, prompt);
  FindPlaces(chat, stripped.words, prompt);
  prompt.text = std::move(stripped.text);
  return prompt;
}

Chat WithImagesSpelt(Chat chat) {
  for (Message& message : chat.messages) {
    if (!message.images.empty()) message.joints.clear();
    for (; !message.images.empty(); message.images.pop_back())
      message.content.insert(message.images.back().offset, kImageText);
  }
  return chat;
}

void CopyPlaces(const PromptText& marked, PromptText& prompt) {
  const std::string& from = marked.text;
  const std::string& to = prompt.text;
  const size_t head = std::ranges::mismatch(from, to).in1 - from.begin();
  const size_t tail =
      std::min<size_t>(std::ranges::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).in1 - from.rbegin(),
                       std::min(from.size(), to.size()) - head);
  // A place in the stretch that differs moves to that stretch's start or end, whichever widens its range.
  const auto moved = [&](size_t at, size_t otherwise) {
    if (at <= head) return at;
    return from.size() - at <= tail ? to.size() - (from.size() - at) : otherwise;
  };
  const auto move = [&](TokenRange bytes) {
    return TokenRange{moved(bytes.begin, head), moved(bytes.end, to.size() - tail)};
  };
  if (marked.system) prompt.system = move(*marked.system);
  if (marked.continued) prompt.continued = move(*marked.continued);
  std::ranges::transform(marked.turns, std::back_inserter(prompt.turns), move);
  for (const size_t at : marked.tools) prompt.tools.push_back(moved(at, head));
}

}  // namespace kvsift
