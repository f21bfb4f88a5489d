// Talks to the server.
import { page } from "./dom.js";

let key = null;
try {
  key = sessionStorage.getItem("key");
} catch {
  // The browser blocks storage.
}

export function setKey(text) {
  key = text;
  try {
    sessionStorage.setItem("key", key);
  } catch {
    // The key then lasts until a reload.
  }
}

export async function call(path, body, signal) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, signal });
  page.unlock.hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error?.message ?? response.statusText);
  return response;
}

export async function* events(response) {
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
