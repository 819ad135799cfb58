// Switches between the views, and keeps the one in sight up to date.

import { getKey, setKey } from "./api.js";
import { refreshModels } from "./chat.js";
import { refreshCluster } from "./cluster.js";
import { byId, notify } from "./dom.js";

const VIEWS = {
  chat: { refresh: refreshModels, seconds: 10 },
  cluster: { refresh: refreshCluster, seconds: 2 },
};
const dialog = byId("key-dialog");
let timer;
let hasAskedForKey = false;

function askForKey() {
  hasAskedForKey = true;
  byId("key").value = getKey();
  dialog.showModal();
}

function explain(error) {
  if (error.status === 401) return getKey() ? "The server does not know this key." : "This server needs a key.";
  if (error.status === 403 && byId("chat").hidden) return "This view needs the admin key.";
  return error.status ? error.message : `The router cannot be reached: ${error.message}`;
}

async function show() {
  const name = location.hash === "#cluster" ? "cluster" : "chat";
  for (const view of Object.keys(VIEWS)) {
    byId(view).hidden = view !== name;
    document.querySelector(`[href="#${view}"]`).ariaCurrent = view === name ? "page" : null;
  }
  clearTimeout(timer);
  if (document.hidden) return;
  let problem;
  try {
    problem = await VIEWS[name].refresh();
  } catch (error) {
    problem = explain(error);
    if (error.status === 401 && !hasAskedForKey) askForKey();
  }
  if (byId(name).hidden) return;
  notify(problem);
  byId(name).classList.toggle("stale", Boolean(problem));
  clearTimeout(timer);
  timer = setTimeout(show, 1000 * (problem ? 2 : VIEWS[name].seconds));
}

byId("change-key").onclick = askForKey;
dialog.onsubmit = () => {
  setKey(byId("key").value);
  show();
};
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", show);
show();
