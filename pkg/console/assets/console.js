// Keeps a page current, and adds the keyboard shortcuts and the Plan form. The server renders all content.

const RETRY_MS = 1500;
// The server sends something every 5 seconds.
const SILENCE_MS = 15000;
// How far apart an old node and its new version may be.
const LOOKAHEAD = 12;

/** @type {EventSource | undefined} */
let stream;
let timer = 0;

/**
 * @param {"good" | "bad" | "muted"} tone
 * @param {string} state
 * @param {string} [outage] Why the page may be out of date.
 */
function showConnection(tone, state, outage = "") {
  const badge = document.getElementById("connection");
  const banner = document.getElementById("outage");
  if (!badge || !banner || (badge.textContent === state && banner.textContent === outage)) return;
  badge.className = `badge ${tone}`;
  badge.textContent = state;
  banner.textContent = outage;
  banner.hidden = !outage;
}

/** @param {string} html From the server, which has escaped every name and message in it. */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Changes only what differs, so that focus, scroll positions and typed text stay.
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  let [current, wanted] = [old.firstChild, fresh.firstChild];
  while (current || wanted) {
    const [next, nextWanted] = [current?.nextSibling ?? null, wanted?.nextSibling ?? null];
    if (current && wanted && kindOf(current) === kindOf(wanted)) {
      if (current instanceof Element && wanted instanceof Element) {
        if (!current.isEqualNode(wanted)) update(current, wanted);
      } else if (current.nodeValue !== wanted.nodeValue) {
        current.nodeValue = wanted.nodeValue;
      }
      [current, wanted] = [next, nextWanted];
    } else if (wanted && (!current || distance(wanted, current) < distance(current, wanted))) {
      // A notice that comes or goes must not replace all that follows it.
      old.insertBefore(wanted, current);
      wanted = nextWanted;
    } else {
      current?.remove();
      current = next;
    }
  }
}

/** @param {Node} node */
function kindOf(node) {
  return node instanceof Element ? `${node.nodeName}.${node.classList[0] ?? ""}` : "text";
}

/**
 * How many siblings on from `start` there is a node of the same kind as `other`.
 * @param {Node} start
 * @param {Node} other
 */
function distance(start, other) {
  let steps = 0;
  for (let /** @type {Node | null} */ node = start; node && steps < LOOKAHEAD; node = node.nextSibling, steps++) {
    if (kindOf(node) === kindOf(other)) return steps;
  }
  return LOOKAHEAD;
}

/** @param {string} html */
function showSection(html) {
  const fresh = parse(html).firstElementChild;
  const old = fresh && document.getElementById(fresh.id);
  if (fresh && old) update(old, fresh);
}

function signedOut() {
  disconnect();
  showConnection("bad", "Signed out", "You are no longer signed in, so this page does not update. Load it again to sign in.");
}

function disconnect() {
  stream?.close();
  clearTimeout(timer);
}

/** @param {string} problem */
function showHubOutage(problem) {
  showConnection("bad", "Not live", `The hub does not answer, so this page may be out of date. It reconnects by itself. (${problem})`);
}

function retry() {
  disconnect();
  timer = setTimeout(connect, RETRY_MS);
}

function lost() {
  showConnection("bad", "Not live", "The console does not answer, so this page may be out of date. It reconnects by itself.");
  retry();
}

function connect() {
  disconnect();
  // A browser allows few connections to one host, and a hidden page need cost the hub nothing.
  if (document.hidden) {
    showConnection("muted", "Connecting");
    return;
  }
  /** @type {Record<string, (data: string) => void>} */
  const handlers = {
    section: showSection,
    hub: (problem) => {
      if (problem) showHubOutage(problem);
      else showConnection("good", "Live");
    },
    retry: (problem) => {
      showHubOutage(problem);
      retry();
    },
    "signed-out": signedOut,
    expired: () => {
      signedOut();
      if (!document.querySelector("textarea")?.value) location.reload();
    },
    ping: () => undefined,
  };
  stream = new EventSource(location.pathname + location.search);
  stream.onerror = lost;
  timer = setTimeout(lost, SILENCE_MS);
  for (const [name, handle] of Object.entries(handlers)) {
    stream.addEventListener(name, (event) => {
      clearTimeout(timer);
      timer = setTimeout(lost, SILENCE_MS);
      handle(String(JSON.parse(String(event.data))));
    });
  }
}

document.addEventListener("visibilitychange", connect);
addEventListener("pageshow", connect);
// Leaving a page is no outage.
addEventListener("pagehide", disconnect);

// Other windows have their streams open, and would not notice.
const signOuts = new BroadcastChannel("sign-out");
signOuts.onmessage = signedOut;
document.getElementById("sign-out")?.addEventListener("submit", () => {
  signOuts.postMessage("");
});

let lastKey = "";
document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key === "/" ? "s" : lastKey === "g" ? event.key : "";
  lastKey = event.key;
  const link = [...document.querySelectorAll("nav a")].find((own) => own.getAttribute("data-key") === key);
  if (link instanceof HTMLElement) {
    event.preventDefault();
    link.click();
  }
});

// Each edit of the manifests makes a preview, and any reply that is on its way, out of date.
let edition = 0;

/**
 * @param {string} className
 * @param {string} text
 */
function showResult(className, text) {
  const notice = Object.assign(document.createElement("p"), { className, textContent: text });
  document.getElementById("result")?.replaceChildren(...(text ? [notice] : []));
}

function planForm() {
  const form = document.getElementById("plan");
  return form instanceof HTMLFormElement ? form : undefined;
}

/**
 * @param {HTMLFormElement} form
 * @param {number} bytes
 */
function isTooLarge(form, bytes) {
  const limit = Number(form.dataset.maxMib);
  if (bytes > limit * 2 ** 20) showResult("notice bad", `The manifests are over the limit of ${String(limit)} MiB.`);
  return bytes > limit * 2 ** 20;
}

/**
 * @param {HTMLFormElement} form
 * @param {string} url
 */
async function post(form, url) {
  const body = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    if (typeof value === "string") body.append(name, value);
  }
  if (isTooLarge(form, new Blob([body.get("text") ?? ""]).size)) return;
  const isPreview = url === form.action;
  const sent = ++edition;
  showResult("loading", isPreview ? "Working out the change…" : "Applying…");
  try {
    const reply = await fetch(url, { method: "POST", body });
    const html = await reply.text();
    if (reply.redirected) location.assign(reply.url);
    else if (!reply.ok) showResult("notice bad", `The console refused this (${String(reply.status)}). Copy your text, and load the page again.`);
    else if (sent === edition || !isPreview) document.getElementById("result")?.replaceChildren(parse(html));
  } catch {
    showResult("notice bad", `The console did not answer.${isPreview ? "" : " Preview again to see what was applied."}`);
  }
}

document.addEventListener("submit", (event) => {
  const form = planForm();
  if (form && event.target instanceof HTMLFormElement && event.target.closest("#manifests")) {
    event.preventDefault();
    void post(form, event.target.action);
  }
});

/**
 * Unlike `File.text`, this follows a byte order mark.
 * @param {File} file
 * @returns {Promise<string>}
 */
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onloadend = () => {
      if (typeof reader.result !== "string") reject(new Error(`${file.name} cannot be read.`));
      else if (reader.result.includes("\ufffd")) reject(new Error(`${file.name} is not UTF-8 text.`));
      else resolve(reader.result);
    };
    reader.readAsText(file);
  });
}

/** @param {File[]} files */
async function addFiles(files) {
  const form = planForm();
  const area = form?.querySelector("textarea");
  if (!form || !area || isTooLarge(form, files.reduce((sum, file) => sum + file.size, 0))) return;
  try {
    const texts = [area.value, ...(await Promise.all(files.map(readText)))].filter((text) => text.trim());
    // A line break too many would become part of a block scalar.
    area.value = texts.reduce((all, text) => (all ? `${all}${all.endsWith("\n") ? "" : "\n"}---\n${text}` : text), "");
    await post(form, form.action);
  } catch (error) {
    showResult("notice bad", error instanceof Error ? error.message : String(error));
  }
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof Element && target.closest("#plan"))) return;
  edition++;
  showResult("", "");
  if (target instanceof HTMLInputElement && target.files) {
    void addFiles([...target.files]);
    target.value = "";
  }
});

for (const name of /** @type {const} */ (["dragover", "drop"])) {
  document.addEventListener(name, (event) => {
    if (!planForm() || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (name === "drop") void addFiles([...event.dataTransfer.files]);
  });
}
