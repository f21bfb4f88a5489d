// Which chat is open, and the list of the others. The address names it, so each tab reloads to its own.
import { button, element, page } from "./dom.js";
import * as store from "./store.js";

const blank = () => ({ id: store.newId(), turns: [], documents: [], settings: {} });

export let chat = blank();
let onOpen;

const setAddress = () => history.replaceState(null, "", chat.version ? `#${chat.id}` : location.pathname);
const reasonOf = (error) => (error.name === "QuotaExceededError" ? "Its storage is full." : error.message);

const failedTo = (action) => (error) => {
  page.fault.textContent = `The browser could not ${action}. ${reasonOf(error)}`;
};

export async function keep(...chats) {
  const { error, madeCopy } = await store.save(...chats);
  page.unsaved.textContent = error ? `The browser could not save a chat, so a reload would lose changes. ${reasonOf(error)}` : "";
  if (madeCopy) page.fault.textContent = "Another tab changed this chat, so this one is now a separate copy.";
  setAddress();
}

function open(next) {
  chat = next;
  page.fault.textContent = "";
  setAddress();
  onOpen();
}

async function openStored(id) {
  try {
    const found = await store.load(id);
    if (found) return open(found);
    page.fault.textContent = "That chat is no longer in this browser.";
  } catch (error) {
    failedTo("open the chat")(error);
  }
}

/** It takes over the documents and settings, since another question about them is the usual reason. */
export function startChat() {
  const { documents, settings } = chat;
  open({ ...blank(), documents, settings });
  if (documents.length > 0 || Object.keys(settings).length > 0) keep(chat);
}

async function remove({ id, title }) {
  if (!confirm(`Delete “${title}” and its documents?`)) return;
  try {
    await store.remove(id);
  } catch (error) {
    page.chooser.close();
    return failedTo("delete the chat")(error);
  }
  if (id === chat.id) open(blank());
  // There may now be room for what did not fit.
  await keep();
  await listChats();
  page.chooser.querySelector("button").focus();
}

function row(entry) {
  const choose = async () => {
    page.chooser.close();
    // An answer under way belongs to the chat in memory, which a second load would replace.
    if (entry.id !== chat.id || entry.version > chat.version) await openStored(entry.id);
    page.message.focus();
  };
  return element(
    "li",
    button(entry.title, choose, { className: "title", ariaCurrent: String(entry.id === chat.id) }),
    element("small", new Date(entry.changed).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })),
    button("Delete", () => remove(entry), { ariaLabel: `Delete ${entry.title}` }),
  );
}

async function listChats() {
  page.chats.replaceChildren(...(await store.list(failedTo("list its chats"))).map(row));
}

/** Opens the chat in the address. `listener` is called whenever another is opened. */
export function watchChats(listener) {
  onOpen = listener;
  window.onhashchange = () => location.hash && openStored(location.hash.slice(1));
  window.onhashchange();
}

page.choose.onclick = () => listChats().then(() => page.chooser.showModal());
