import { element, markdown } from "./markdown.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const classed = (className, node) => Object.assign(node, { className });
const WATCH_MS = 2000;

let documents = [];
let messages = [];
let answering = null;
let uploads = Promise.resolve();

function bytes(count) {
  const step = Math.min(3, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${(count / 1024 ** step).toFixed(step > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][step]}`;
}

async function call(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, signal });
  page.unlock.hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error?.message ?? response.statusText);
  return response;
}

/** Shows what goes wrong in `work`. */
async function attempt(work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") page.fault.textContent = error.message;
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The server ended the reply early.");
}

async function watchRoom() {
  const metrics = await (await call("metrics")).text();
  const size = (name) => bytes(Number(new RegExp(`^kvsift:${name} (.*)`, "m").exec(metrics)[1]));
  page.room.textContent = `Memory ${size("kv_memory_bytes")} of ${size("kv_memory_limit_bytes")} · disk ${size("spilled_bytes")}`;
}

function listDocuments() {
  page.documents.replaceChildren(
    ...documents.map((file) => {
      const remove = Object.assign(element("button", "×"), { ariaLabel: `Remove ${file.name}` });
      remove.onclick = () => {
        documents = documents.filter((other) => other !== file);
        listDocuments();
        page.message.focus();
      };
      const warnings = file.warnings.map((text) => Object.assign(classed("warning", element("p", text)), { role: "alert" }));
      return element("li", `${file.name} · ${file.tokens} tokens`, remove, ...warnings);
    }),
  );
}

function upload(files) {
  page.fault.textContent = "";
  for (const file of files) {
    uploads = uploads.then(async () => {
      page.status.textContent = `Opening ${file.name}`;
      await attempt(async () => {
        const converted = await (await call(`documents?name=${encodeURIComponent(file.name)}`, file)).json();
        documents = [...documents.filter((other) => other.name !== converted.name), converted];
      });
      page.status.textContent = "";
      listDocuments();
    });
  }
}

const placeOf = (source) => `${source.file}, ${source.page ? `page ${source.page}` : `line ${source.line}`}`;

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

async function addSources(turn, chat, signal) {
  page.status.textContent = "Finding the sources";
  const { sources } = await (await call("sources", JSON.stringify(chat), signal)).json();
  const items = sources.map((source) => {
    const button = element("button", placeOf(source));
    button.onclick = () => showSource(source, chat.documents.find((file) => file.name === source.file));
    return element("li", button);
  });
  turn.append(Object.assign(classed("sources", element("ul", ...items)), { ariaLabel: "Sources" }));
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
  return classed("verdict", element("p", parts.join(" · ")));
}

/** Fills in `reply` as it comes, so that what came before a stop is kept. */
async function stream(chat, reply, turn, signal) {
  const thought = element("p");
  const reasoning = Object.assign(element("details", element("summary", "Reasoning"), thought), { hidden: true });
  const answer = classed("answer", element("div"));
  turn.append(reasoning, answer);
  const body = JSON.stringify({ ...chat, stream: true, return_progress: true });
  for await (const event of events(await call("v1/chat/completions", body, signal))) {
    const isAtEnd = page.turns.scrollHeight - page.turns.scrollTop - page.turns.clientHeight < 80;
    const { content, reasoning_content } = event.choices[0].delta;
    if (event.prompt_progress) showReading(event.prompt_progress);
    if (content || reasoning_content) {
      page.reading.hidden = true;
      page.status.textContent = "Answering";
    }
    if (reasoning_content) {
      reasoning.hidden = false;
      thought.textContent = reply.reasoning_content += reasoning_content;
    }
    if (content) answer.replaceChildren(...markdown((reply.content += content)));
    if (event.kv_cache) turn.append(verdictOf(event));
    if (isAtEnd) page.turns.scrollTop = page.turns.scrollHeight;
  }
}

async function ask(text) {
  const { signal } = (answering = new AbortController());
  const history = messages;
  const question = { role: "user", content: text };
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  const turn = element("article", classed("user", element("p", text)));
  page.turns.append(turn);
  page.turns.scrollTop = page.turns.scrollHeight;
  page.welcome.hidden = true;
  page.message.value = page.fault.textContent = "";
  page.send.textContent = "Stop";
  await uploads;
  await attempt(async () => {
    const chat = { documents, messages: [...history, question] };
    await stream(chat, reply, turn, signal);
    if (chat.documents.length > 0 && reply.content) await addSources(turn, { ...chat, messages: [...chat.messages, reply] }, signal);
    turn.lastElementChild.scrollIntoView({ block: "nearest" });
  });
  if (reply.content) {
    history.push(question, reply);
  } else {
    turn.remove();
    page.message.value ||= text;
  }
  page.reading.hidden = true;
  page.status.textContent = "";
  page.send.textContent = "Send";
  answering = null;
  watchRoom().catch(() => {});
}

page.ask.onsubmit = (event) => {
  event.preventDefault();
  if (answering) answering.abort();
  else if (page.message.value.trim()) ask(page.message.value);
};
page.message.onkeydown = (event) => {
  if (event.key === "Escape") answering?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) page.ask.requestSubmit();
};
page.restart.onclick = () => {
  answering?.abort();
  messages = [];
  page.welcome.hidden = false;
  page.turns.replaceChildren(page.welcome);
  page.message.focus();
};
page.unlock.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", page.key.value.trim());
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

setInterval(() => page.unlock.hidden && !document.hidden && watchRoom().catch(() => {}), WATCH_MS);
attempt(async () => {
  page.model.textContent = (await (await call("v1/models")).json()).data[0].id;
  await watchRoom().catch((error) => {
    if (page.unlock.hidden) throw error;
    page.key.focus();
  });
});
