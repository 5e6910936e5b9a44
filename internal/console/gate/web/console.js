// The server draws every page, and draws it again when it changes. This script
// fetches those drawings, merges them into the document and sends the forms.

/** @typedef {{code: string, message: string, hint?: string}} Failure */
/** @typedef {{html?: string, title?: string, status?: string, location?: string, proof?: string, error?: Failure}} Message */
/** @typedef {{createHTML(html: string): string}} HTMLPolicy */

const viewsPath = "/console/views";
const proofKey = "proof";

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const view = byId("view");

/** @type {HTMLPolicy} */
const asIs = { createHTML: (html) => html };
/** The only way from text to markup that the page's security policy allows. @type {HTMLPolicy} */
const fromServer = Reflect.get(window, "trustedTypes")?.createPolicy("views", asIs) ?? asIs;

class Refusal extends Error {
  /** @param {Failure} failure */
  constructor(failure) {
    super(failure.hint && failure.code !== "unauthenticated" ? `${failure.message}; ${failure.hint}` : failure.message);
    this.code = failure.code;
  }
}

/** @param {string} url @param {RequestInit} [options] */
async function request(url, options) {
  const response = await fetch(url, { ...options, headers: { "Airlock-Proof": localStorage.getItem(proofKey) ?? "" } });
  if (response.ok) return response;
  throw new Refusal(await response.json().catch(() => ({ code: "unavailable", message: `the server answered ${response.status}` })));
}

/** @param {Response} response @returns {AsyncGenerator<Message>} */
async function* messages(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {Message} */
      const message = JSON.parse(line);
      if (message.error) throw new Refusal(message.error);
      yield message;
    }
  }
}

/**
 * Makes the children of old like those of fresh. Nodes that stay keep their focus, selection and scrolling.
 * @param {Element} old @param {ParentNode} fresh
 */
function merge(old, fresh) {
  const idOf = (/** @type {Node} */ node) => (node instanceof Element ? node.id : "");
  const keyed = new Map([...old.children].map((child) => [child.id, child]));
  let next = old.firstChild;
  const removeUpTo = (/** @type {Node | null} */ stop) => {
    while (next && next !== stop) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const node of [...fresh.childNodes]) {
    const kept = idOf(node) ? keyed.get(idOf(node)) : next;
    if (kept?.parentNode !== old || kept.nodeName !== node.nodeName || idOf(kept) !== idOf(node)) {
      old.insertBefore(node, next);
      continue;
    }
    removeUpTo(kept);
    next = kept.nextSibling;
    if (!kept.isEqualNode(node)) update(kept, node);
  }
  removeUpTo(null);
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (old instanceof Text && fresh instanceof Text) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
  } else if (old instanceof Element && fresh instanceof Element) {
    if (old instanceof HTMLInputElement && old.type === "search" && old !== document.activeElement) old.value = fresh.getAttribute("value") ?? "";
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue; // the reader opens and closes things
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    merge(old, fresh);
  }
}

/** @param {string} html */
function draw(html) {
  const template = document.createElement("template");
  template.innerHTML = fromServer.createHTML(html);
  const [page, log] = [view.querySelector("main"), view.querySelector(".log")];
  const atEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  merge(view, template.content);
  const [newPage, newLog] = [view.querySelector("main"), view.querySelector(".log")];
  if (newLog && (atEnd || newLog !== log)) newLog.scrollTop = newLog.scrollHeight;
  if (page && newPage !== page) newPage?.focus({ preventScroll: true });
}

let watching = new AbortController();

/** Shows the page that the address names and keeps it current, until the next call. @param {() => void} [drawn] */
async function watch(drawn) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  if (!localStorage.getItem(proofKey)) return askToSignIn("");
  view.ariaBusy = "true";
  for (let delay = 100; !signal.aborted; delay = Math.min(2 * delay, 5000)) {
    try {
      for await (const { html, title } of messages(await request(viewsPath + location.pathname + location.search, { signal }))) {
        if (signal.aborted) return;
        if (!html) continue;
        byId("sign-in").hidden = byId("offline").hidden = true;
        view.ariaBusy = null;
        document.title = `${title} · Airlock`;
        draw(html);
        drawn?.();
        [drawn, delay] = [undefined, 100];
        if (document.hidden) return watching.abort();
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && error.code === "unauthenticated") return askToSignIn(error.message);
      byId("offline").textContent = error instanceof Refusal ? `Reconnecting: ${error.message}` : "Reconnecting…";
      byId("offline").hidden = false;
    }
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

/** @param {string} reason */
function askToSignIn(reason) {
  watching.abort();
  view.replaceChildren();
  view.ariaBusy = null;
  document.title = "Sign in · Airlock";
  byId("refusal").textContent = reason;
  byId("offline").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in").querySelector("input")?.focus();
}

/** @param {string} url @param {boolean} [inPlace] */
function go(url, inPlace) {
  byId("toast").textContent = "";
  history.pushState(null, "", url);
  watch(() => inPlace || scrollTo(0, 0));
}

/** @param {unknown} error @param {Element | null} [near] */
function report(error, near) {
  if (error instanceof Refusal && error.code === "unauthenticated") return askToSignIn(error.message);
  (near ?? byId("toast")).textContent = error instanceof Refusal ? error.message : "the server could not be reached; try again";
}

/** @param {HTMLFormElement} form */
const fieldsOf = (form) => new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/** @param {string} url @param {URLSearchParams} body @param {HTMLFormElement} [form] */
async function post(url, body, form) {
  const [status, alert] = [form?.querySelector("[role=status]"), form?.querySelector("[role=alert]")];
  (alert ?? byId("toast")).textContent = "";
  if (form) form.ariaBusy = "true";
  try {
    const from = location.href;
    let destination;
    for await (const message of messages(await request(url, { method: "POST", body }))) {
      if (message.proof !== undefined) localStorage.setItem(proofKey, message.proof);
      if (status) status.textContent = message.status ?? "";
      destination = message.location;
    }
    if (location.href !== from) return; // the reader has moved on
    form?.reset();
    if (destination) go(destination);
    else watch();
  } catch (error) {
    report(error, alert);
  } finally {
    if (form) form.ariaBusy = null;
    if (status) status.textContent = "";
  }
}

/** A plain link could not carry the proof. @param {HTMLAnchorElement} link */
async function download(link) {
  link.ariaBusy = "true";
  try {
    const file = document.createElement("a");
    file.href = URL.createObjectURL(await (await request(link.href)).blob());
    file.download = link.download;
    file.click();
    setTimeout(() => URL.revokeObjectURL(file.href), 60_000);
  } catch (error) {
    report(error);
  } finally {
    link.ariaBusy = null;
  }
}

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const dialog = event.target.closest("[data-opens]")?.getAttribute("data-opens");
  const link = event.target.closest("a");
  if (dialog) {
    /** @type {HTMLDialogElement} */ (byId(dialog)).showModal();
  } else if (event.target.id === "toast") {
    event.target.textContent = "";
  } else if (link?.download) {
    event.preventDefault();
    download(link);
  } else if (link?.hash) {
    event.preventDefault();
    byId(link.hash.slice(1)).focus({ preventScroll: true });
    byId(link.hash.slice(1)).scrollIntoView();
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href, link.closest("[data-in-place]") !== null);
  }
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  event.preventDefault();
  if (event.submitter?.getAttribute("formmethod") === "dialog") form.closest("dialog")?.close();
  else if (form.method === "post" && !form.ariaBusy) post(form.action, fieldsOf(form), form);
});

let typing = 0;
document.addEventListener("input", ({ target }) => {
  const form = target instanceof HTMLInputElement && target.type === "search" && target.form;
  if (!form) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    if (!form.isConnected) return;
    history.replaceState(null, "", `?${fieldsOf(form)}`);
    watch();
  }, 120);
});

document.addEventListener("keydown", (event) => {
  const search = view.querySelector("input[type=search]");
  if (event.key === "Escape") byId("toast").textContent = "";
  if (event.key === "/" && search instanceof HTMLElement && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

// A browser has few connections for one host, so a hidden tab gives its own up.
document.addEventListener("visibilitychange", () => (document.hidden ? watching.abort() : watch()));
addEventListener("popstate", start);

async function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  if (!token) return watch();
  history.replaceState(null, "", location.pathname);
  // Under serve, a link could sign its reader in as whoever made it.
  if (byId("sign-in").querySelector("form")) return watch();
  await post("/console/sign-in", new URLSearchParams({ token }));
  if (localStorage.getItem(proofKey) && byId("refusal").textContent) watch();
}

start();
