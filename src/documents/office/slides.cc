#include <algorithm>

#include "base/strings.h"
#include "documents/office/mend.h"

namespace kvsift {
namespace {

constexpr const char* kPresentation = "ppt/presentation.xml";

void JoinRuns(pugi::xml_node paragraph) {
  std::string text;
  for (pugi::xml_node part = paragraph.first_child(); !part.empty();) {
    const pugi::xml_node run = std::exchange(part, part.next_sibling());
    if (LocalName(run) == "pPr") continue;
    text += LocalName(run) == "br" ? " " : "";
    for (const pugi::xml_node piece : Elements(run, "t")) text += piece.child_value();
    paragraph.remove_child(run);
  }
  paragraph.append_child("a:r").append_child("a:t").text() = text.c_str();
}

void Ungroup(pugi::xml_node shapes) {
  for (pugi::xml_node shape = shapes.first_child(); !shape.empty(); shape = shape.next_sibling()) {
    const std::string_view name = LocalName(shape);
    // The last two hold what only some programs can show, such as a formula.
    if (name != "grpSp" && name != "AlternateContent" && name != "Choice") continue;
    while (!shape.last_child().empty()) shapes.insert_move_after(shape.last_child(), shape);
  }
}

void AddShape(pugi::xml_node shape, std::string_view text, const char* kind) {
  shape.append_child("p:nvSpPr").append_child("p:nvPr").append_child("p:ph").append_attribute("type") = kind;
  shape.append_child("p:txBody").append_child("a:p").append_child("a:r").append_child("a:t").text() = Cat(text).c_str();
}

void AddNotes(const pugi::xml_document& notes, pugi::xml_node shapes) {
  for (const pugi::xml_node shape : Elements(notes, "sp")) {
    const auto is_body = [](pugi::xml_node place) {
      return std::string_view(place.attribute("type").value()) == "body";
    };
    if (std::ranges::none_of(Elements(shape, "ph"), is_body) || Elements(shape, "t").empty()) continue;
    AddShape(shapes.append_child("p:sp"), "Notes:", "body");
    shapes.append_copy(shape);
  }
}

void MendSlide(ZipFile& zip, const std::string& member) {
  const pugi::xml_document slide = zip.Xml(member);
  for (pugi::xml_node shapes : Elements(slide, "spTree")) {
    Ungroup(shapes);
    for (const std::string& notes : Linked(RelativeLinks(zip, member), member, "notesSlide"))
      AddNotes(zip.Xml(notes), shapes);
    for (const pugi::xml_node paragraph : Elements(shapes, "p")) JoinRuns(paragraph);
    // Of several titles, pandoc reads only the first.
    for (pugi::xml_node place : Elements(shapes, "ph")) place.remove_attribute("type");
    AddShape(shapes.prepend_child("p:sp"), kPageMark, "title");
    // For a chart, it would print the name of its schema.
    for (const pugi::xml_node frame : Elements(shapes, "graphicFrame")) {
      if (Elements(frame, "tbl").empty() && Elements(frame, "relIds").empty()) shapes.remove_child(frame);
    }
  }
  zip.Put(member, slide);
}

}  // namespace

void MendSlides(ZipFile& zip) {
  RelativeLinks(zip, "");
  for (const std::string& member : Linked(RelativeLinks(zip, kPresentation), kPresentation, "slide"))
    MendSlide(zip, member);
}

}  // namespace kvsift
