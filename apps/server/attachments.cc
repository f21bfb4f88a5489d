#include "server/attachments.h"

#include "kvsift/bytes.h"

namespace kvsift::server {
namespace {

/// Each may start a program.
constexpr size_t kMostFiles = 256;

}  // namespace

void AddText(Message& message, const std::string& text) {
  const bool follows_image = !message.images.empty() && message.images.back().offset == message.content.size();
  if (!message.content.empty() && !follows_image) {
    message.joints.push_back(message.content.size());
    message.content += '\n';
  }
  message.content += text;
}

void Attachments::ForEach(std::vector<Fields> items, const std::function<void(Fields&)>& read) {
  const auto is_system = [](Fields& item) { return item.Text("role") == "system" || item.Text("role") == "developer"; };
  const Fields* newest = nullptr;
  for (Fields& item : items) newest = is_system(item) ? newest : &item;
  for (Fields& item : items) {
    is_newest_ = &item == newest;
    read(item);
  }
}

void Attachments::Try(Message& message, const char* note, const std::function<void()>& add) const {
  try {
    add();
  } catch (const InputError&) {
    if (backend_.leniency.is_strict() || (is_newest_ && message.role != Role::kTool)) throw;
    AddText(message, note);
  }
}

void Attachments::AddImage(Message& message, const std::string& url, const std::string& field) {
  Try(message, "[An image was here, which you cannot see.]", [&] {
    Image image = Image::FromDataUrl(url, field);
    if (!backend_.model.info().takes_images)
      throw InputError("an image needs the model's projector: give its file with --mmproj.");
    if (message.role != Role::kUser && message.role != Role::kTool)
      throw InputError("only a user's or a tool's message may have an image.");
    message.images.push_back({message.content.size(), std::move(image)});
  });
}

void Attachments::AddFile(Message& message, std::string name, const std::string& url, const std::string& field) {
  Try(message, "[A file was here, which cannot be read.]", [&] {
    if (++files_ > kMostFiles) throw InputError("a chat may have at most " + std::to_string(kMostFiles) + " files.");
    if (url.starts_with("data:application/pdf;") && !name.ends_with(".pdf")) name += ".pdf";
    const TextFile file =
        backend_.converter.Convert(name, BytesOfDataUrl(url, field), backend_.options.encoding, call_.has_hung_up);
    call_.memory->HoldWorkOnText(file.text);
    AddText(message, file.text.substr(0, file.text.find_last_not_of('\n') + 1));
  });
}

void Attachments::AddOther(Message& message, const Fields& part, const std::string& field, const std::string& fault) {
  Try(message, "[An attachment was here, which cannot be read.]", [&] { part.Fail(field, fault); });
}

}  // namespace kvsift::server
