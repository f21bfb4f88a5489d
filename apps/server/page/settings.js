// The form for a chat's system prompt and sampling. But for `system` and `method`, its fields are named as in a request.
import { chat, keep } from "./chats.js";
import { page } from "./dom.js";

const fields = [...page.settings.querySelectorAll("[name]")];

page.adjust.onclick = () => {
  for (const field of fields) field.value = chat.settings[field.name] ?? "";
  page.adjuster.showModal();
};
page.cancel.onclick = () => page.adjuster.close();
page.settings.onsubmit = () => {
  const filled = fields.filter((field) => field.value.trim());
  chat.settings = Object.fromEntries(filled.map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]));
  keep(chat);
};
