// Finds and builds elements. Strings always become text nodes.

export const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));

export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

export const classed = (className, node) => Object.assign(node, { className });
export const button = (text, onclick, more) => Object.assign(element("button", text), { type: "button", onclick }, more);

/** Shows what goes wrong in `work`. */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") page.fault.textContent = error.message;
  }
}

/** Gives a text area its keys. */
export function bindKeys(box, onEnter, onEscape) {
  box.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") onEscape();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    onEnter();
  };
}
