"""Asks `skim` about the manual, and counts how often an answer's first source is on the right page."""

import argparse

import kvsift

PAGES = {
    "Which program reads PDF files?": "documents.md",
    "How do I point Codex at the server?": "agents.md",
    "Where does the browser keep my chats?": "page.md",
    "Which flag limits the cache on each GPU?": "gpu.md",
    "How do I stream an answer in Python?": "python.md",
    "Which file formats can a picture have?": "images.md",
    "How is kvsift built without conda?": "building.md",
    "Which class keeps the account of memory and disk?": "architecture.md",
    "How do I link my CMake project with the library?": "cpp.md",
    "How fast is it beside ik_llama.cpp?": "performance.md",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = kvsift.Model(parser.parse_args().model)
    document = kvsift.Document(model, kvsift.read_files("docs"), "skim", shelf=kvsift.Shelf())
    right = 0
    for (question, page), answer in zip(PAGES.items(), document.ask_all(list(PAGES), max_tokens=64), strict=True):
        cited = [source.file for source in document.cite(question, answer)]
        right += cited[:1] == [f"docs/{page}"]
        print(f"{question} It is in {page}; the sources are {cited}", flush=True)
    print(f"The first source is on the right page for {right} of {len(PAGES)}")


if __name__ == "__main__":
    main()
