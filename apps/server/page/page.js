// Uploads documents and asks questions in the open chat.
import { call, events, setKey } from "./api.js";
import { chat, keep, startChat, watchChats } from "./chats.js";
import { attempt, bindKeys, button, classed, element, page } from "./dom.js";
import "./settings.js";
import { unsaved } from "./store.js";
import { drawTurn } from "./turn.js";

const WATCH_MS = 2000;

let answering = null;
let uploads = Promise.resolve();

function bytes(count) {
  const step = Math.min(3, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${(count / 1024 ** step).toFixed(step > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][step]}`;
}

async function watchRoom() {
  const metrics = await (await call("metrics")).text();
  const size = (name) => bytes(Number(new RegExp(`^kvsift:${name} (.*)`, "m").exec(metrics)[1]));
  page.room.textContent = `Memory ${size("kv_memory_bytes")} of ${size("kv_memory_limit_bytes")} · disk ${size("spilled_bytes")}`;
}

function listDocuments() {
  page.documents.replaceChildren(
    ...chat.documents.map((file) => {
      const remove = () => {
        chat.documents = chat.documents.filter((other) => other !== file);
        keep(chat);
        listDocuments();
        page.message.focus();
      };
      const warnings = file.warnings.map((text) => Object.assign(classed("warning", element("p", text)), { role: "alert" }));
      return element("li", `${file.name} · ${file.tokens} tokens`, button("×", remove, { ariaLabel: `Remove ${file.name}` }), ...warnings);
    }),
  );
}

function upload(files) {
  const begunIn = chat;
  page.fault.textContent = "";
  for (const file of files) {
    uploads = uploads.then(async () => {
      page.status.textContent = `Opening ${file.name}`;
      await attempt(async () => {
        const converted = await (await call(`documents?name=${encodeURIComponent(file.name)}`, file)).json();
        // The user may have left that chat since, or left it and opened it again.
        const owner = chat.id === begunIn.id ? chat : begunIn;
        owner.documents = [...owner.documents.filter((other) => other.name !== converted.name), converted];
        keep(owner);
      });
      page.status.textContent = "";
      listDocuments();
    });
  }
}

function messagesOf(system, turns) {
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const { question, answer, reasoning } of turns) {
    messages.push({ role: "user", content: question });
    if (answer) messages.push({ role: "assistant", content: answer, reasoning_content: reasoning });
  }
  return messages;
}

/** Each holds its file, so that it still opens once that is removed or replaced. */
async function findSources(request, signal) {
  page.status.textContent = "Finding the sources";
  const { sources } = await (await call("sources", JSON.stringify(request), signal)).json();
  return sources.map((source) => ({ source, file: request.documents.find((file) => file.name === source.file) }));
}

function showReading({ total, cache, processed, time_ms }) {
  const left = processed > cache ? `, about ${Math.ceil(((total - processed) * time_ms) / (processed - cache) / 1000)} s left` : "";
  Object.assign(page.reading, { hidden: false, max: total, value: processed });
  page.status.textContent = `Reading ${processed} of ${total} tokens${left}`;
}

function verdictOf({ kv_cache: cache, timings, choices }) {
  const parts = [cache.exact ? "Exact" : "Not exact", `${bytes(cache.bytes)} in memory`, `${bytes(cache.disk_bytes)} on disk`];
  parts.push(`${timings.predicted_per_second.toFixed(1)} tokens/s`);
  if (choices[0].finish_reason === "length") parts.push("cut short");
  if (cache.warning) parts.push(cache.warning);
  return parts.join(" · ");
}

/** Fills in `turn` as it comes, so that what came before a stop is kept. */
async function stream(request, turn, view, signal) {
  const body = JSON.stringify({ ...request, stream: true, return_progress: true });
  for await (const event of events(await call("v1/chat/completions", body, signal))) {
    const isAtEnd = page.turns.scrollHeight - page.turns.scrollTop - page.turns.clientHeight < 80;
    const { content, reasoning_content } = event.choices[0].delta;
    if (event.prompt_progress) showReading(event.prompt_progress);
    if (content || reasoning_content) {
      page.reading.hidden = true;
      page.status.textContent = "Answering";
    }
    turn.reasoning += reasoning_content ?? "";
    turn.answer += content ?? "";
    if (event.kv_cache) turn.verdict = verdictOf(event);
    view.update();
    if (isAtEnd) page.turns.scrollTop = page.turns.scrollHeight;
  }
  if (!turn.answer) throw new Error("The reply ended before any answer. The model may need more tokens.");
}

function setAnswering(controller) {
  answering = controller;
  document.body.classList.toggle("answering", controller !== null);
  page.send.textContent = controller ? "Stop" : "Send";
  page.reading.hidden = true;
}

/** Asks in place of the turns from `index` on. They are only hidden until there is an answer to replace them. */
async function ask(question, index) {
  setAnswering(new AbortController());
  const { signal } = answering;
  const owner = chat;
  const turn = { question, answer: "", reasoning: "", verdict: "", sources: [] };
  const turns = [...owner.turns.slice(0, index), turn];
  const replaced = [...page.turns.querySelectorAll("article")].slice(index);
  const view = drawTurn(turn, (text) => askAgain(text, index));
  for (const node of replaced) node.hidden = true;
  page.turns.append(view.node);
  page.turns.scrollTop = page.turns.scrollHeight;
  page.fault.textContent = "";
  await uploads;
  const { documents } = owner;
  const { system, method, ...sampling } = owner.settings;
  const shared = { documents, kv_cache: method && { method } };
  await attempt(async () => {
    await stream({ ...sampling, ...shared, messages: messagesOf(system, turns) }, turn, view, signal).catch((error) => {
      throw error.message.includes("--method skim") ? new Error(`${error.message} Or choose to skim in Settings.`) : error;
    });
    if (documents.length > 0) turn.sources = await findSources({ ...shared, messages: messagesOf(system, turns) }, signal);
  });
  if (turn.answer) {
    owner.turns = turns;
    keep(owner);
    for (const node of replaced) node.remove();
    view.finish();
    view.node.lastElementChild.scrollIntoView({ block: "nearest" });
  } else {
    view.node.remove();
    for (const node of replaced) node.hidden = false;
    if (replaced.length === 0) page.message.value ||= question;
    else replaced[0].querySelector("textarea")?.focus();
  }
  page.status.textContent = "";
  setAnswering(null);
  watchRoom().catch(() => {});
}

function askAgain(question, index) {
  if (answering) return;
  if (index < chat.turns.length - 1 && !confirm("The new answer replaces everything after this question. Go on?")) return;
  page.message.focus();
  ask(question, index);
}

function showChat() {
  answering?.abort();
  page.turns.replaceChildren(page.welcome);
  for (const [index, turn] of chat.turns.entries()) {
    const view = drawTurn(turn, (text) => askAgain(text, index));
    view.update();
    view.finish();
    page.turns.append(view.node);
  }
  listDocuments();
  page.turns.scrollTop = page.turns.scrollHeight;
}

page.ask.onsubmit = (event) => {
  event.preventDefault();
  const question = page.message.value;
  if (answering) return answering.abort();
  if (!question.trim()) return;
  page.message.value = "";
  ask(question, chat.turns.length);
};
bindKeys(page.message, () => answering || page.ask.requestSubmit(), () => answering?.abort());
page.restart.onclick = () => {
  if (answering || chat.turns.length > 0) startChat();
  page.message.focus();
};
page.unlock.onsubmit = (event) => {
  event.preventDefault();
  setKey(page.key.value.trim());
  page.fault.textContent = "";
  attempt(() => watchRoom().then(() => page.message.focus()));
};
page.attach.onclick = () => page.picker.click();
page.picker.onchange = () => {
  upload([...page.picker.files]);
  page.picker.value = "";
  page.message.focus();
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") upload([...event.dataTransfer.files]);
  });
}
window.onbeforeunload = (event) => {
  if (answering || unsaved.size > 0) event.preventDefault();
};

watchChats(showChat);
setInterval(() => page.unlock.hidden && !document.hidden && watchRoom().catch(() => {}), WATCH_MS);
attempt(async () => {
  page.model.textContent = (await (await call("v1/models")).json()).data[0].id;
  await watchRoom().catch((error) => {
    if (page.unlock.hidden) throw error;
    page.key.focus();
  });
});
