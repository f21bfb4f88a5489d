import { classed, element } from "./dom.js";

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Only https and localhost have that interface.
    const focused = document.activeElement;
    const box = Object.assign(classed("offscreen", element("textarea")), { value: text, readOnly: true });
    document.body.append(box);
    box.select();
    const isCopied = document.execCommand("copy");
    box.remove();
    focused.focus();
    if (!isCopied) throw new Error("The browser refused to copy. Select the text instead.");
  }
}
