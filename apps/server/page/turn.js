// Draws a turn: a question, and its answer with the sources.
import { copy } from "./clipboard.js";
import { attempt, bindKeys, button, classed, element, page } from "./dom.js";
import { markdown } from "./markdown.js";

const COPIED_MS = 1500;

const placeOf = (source) => `${source.file}, ${source.place ?? (source.page ? `page ${source.page}` : `line ${source.line}`)}`;

function showSource(source, file) {
  const text = file?.text ?? source.text;
  // Pages start at offsets in bytes.
  const before = source.page
    ? new TextDecoder().decode(new TextEncoder().encode(text).slice(0, file?.page_starts[source.page - 1] ?? 0))
    : text.split("\n", source.line - 1).join("\n");
  const at = text.indexOf(source.text, before.length);
  const mark = element("mark", source.text);
  page.place.textContent = placeOf(source);
  page.passage.replaceChildren(...(at < 0 ? [mark] : [text.slice(0, at), mark, text.slice(at + source.text.length)]));
  page.viewer.showModal();
  mark.scrollIntoView({ block: "center" });
}

function sourceList(sources) {
  const items = sources.map(({ source, file }) => element("li", button(placeOf(source), () => showSource(source, file))));
  return Object.assign(classed("sources", element("ul", ...items)), { ariaLabel: "Sources" });
}

function question(text, askAgain) {
  const edit = button("Edit", openEditor, { className: "asks" });
  const shown = classed("question", element("div", edit, classed("user", element("p", text))));

  function openEditor() {
    const box = Object.assign(element("textarea"), { value: text, rows: 3, ariaLabel: "Edited question" });
    const send = () => box.value.trim() && askAgain(box.value);
    const cancel = () => {
      editor.replaceWith(shown);
      edit.focus();
    };
    const editor = classed("editor", element("div", box, button("Ask again", send, { className: "asks" }), button("Cancel", cancel)));
    bindKeys(box, send, cancel);
    shown.replaceWith(editor);
    box.focus();
  }
  return shown;
}

function copyButton(text) {
  const node = button("Copy", () =>
    attempt(async () => {
      await copy(text);
      node.textContent = "Copied";
      setTimeout(() => (node.textContent = "Copy"), COPIED_MS);
    }),
  );
  return node;
}

/** Call `update` as the answer grows, and `finish` once it is whole. */
export function drawTurn(turn, askAgain) {
  const thought = element("p");
  const reasoning = Object.assign(element("details", element("summary", "Reasoning"), thought), { hidden: true });
  const answer = classed("answer", element("div"));
  const verdict = classed("verdict", element("p"));
  const node = element("article", question(turn.question, askAgain), reasoning, answer, verdict);
  return {
    node,
    update() {
      reasoning.hidden = !turn.reasoning;
      thought.textContent = turn.reasoning;
      answer.replaceChildren(...markdown(turn.answer));
      verdict.textContent = turn.verdict;
    },
    finish() {
      if (turn.sources.length > 0) node.append(sourceList(turn.sources));
      const regenerate = button("Regenerate", () => askAgain(turn.question), { className: "asks" });
      node.append(classed("actions", element("div", copyButton(turn.answer), regenerate)));
    },
  };
}
