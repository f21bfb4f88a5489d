#include "base/json.h"

#include <vector>

#include "base/strings.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

/// An ordered object looks through all its names for each new one.
constexpr size_t kMaxMembers = 16384;

/// Looks only at the limits. The parser's own callback takes time quadratic in the objects of a list.
class LimitCheck final : public Json::json_sax_t {
 public:
  explicit LimitCheck(size_t depth) : depth_(depth) {}

  bool start_object(size_t /*size*/) override { return Enter(); }
  bool start_array(size_t /*size*/) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(string_t& /*name*/) override {
    if (++members_.back() > kMaxMembers) throw JsonPastLimit("has an object with too many members");
    return true;
  }
  bool parse_error(size_t byte, const std::string& /*token*/, const Json::exception& error) override {
    const bool is_number = dynamic_cast<const Json::out_of_range*>(&error) != nullptr;
    fault = is_number ? "has a number that is too large" : Cat("is not valid JSON at byte ", byte);
    return false;
  }

  std::string fault;

 private:
  bool Enter() {
    if (members_.size() == depth_) throw JsonPastLimit("is nested too deeply");
    members_.push_back(0);
    return true;
  }
  bool Leave() {
    members_.pop_back();
    return true;
  }

  size_t depth_;
  std::vector<size_t> members_;  // Of each open list or object.
};

}  // namespace

Json ParseJson(std::string_view text, size_t depth) {
  LimitCheck check(depth);
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

void RequireJson(std::string_view text, std::string_view name, size_t depth) {
  LimitCheck check(depth);
  try {
    if (Json::sax_parse(text, &check)) return;
  } catch (const JsonPastLimit& error) {
    check.fault = error.what();
  }
  throw InputError(Cat(name, ' ', check.fault, '.'));
}

std::string DumpJson(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace kvsift
