// Sends each user action to Python as a command, together with the text of every field, and applies the
// view that comes back. It holds no state of the analysis. One command is in flight at a time.

const CHUNK_BYTES = 2_000_000;
const MIN_DRAG_PIXELS = 6;

function encodeBlob(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = reject;
    reader.readAsDataURL(blob);
  });
}

function saveFile({ name, content }) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([Uint8Array.fromBase64(content)]));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function render({ model }) {
  const root = Object.assign(document.createElement("div"), { className: "page app", tabIndex: -1 });
  const findElement = (id) => root.querySelector(`#${id}`);
  const clientId = Math.random().toString(36).slice(2);
  const regionSerials = new Map();
  let queue = Promise.resolve();
  let inFlight = null;
  let [requestCount, pendingCount, viewSerial] = [0, 0, -1];
  let flags = new Set();
  let typedControl = null; // whose text has not been sent yet
  let expectsDownload = false;

  function sendRequest(name, args) {
    const fields = {};
    for (const field of root.querySelectorAll("[name]")) {
      fields[field.name] = field.type === "checkbox" && !field.checked ? "" : field.value;
    }
    const width = root.querySelector("main")?.clientWidth ?? 0;
    const { promise, resolve } = Promise.withResolvers();
    inFlight = { id: `${clientId}-${requestCount++}`, resolve };
    model.send_msg({ id: inFlight.id, name, arguments: args, fields, width, pixelRatio: devicePixelRatio });
    return promise;
  }

  function enqueueJob(job) {
    pendingCount++;
    queue = queue.then(job).finally(() => pendingCount--);
  }

  const sendCommand = (name, ...args) => enqueueJob(() => sendRequest(name, args));

  async function uploadFiles(command, files) {
    const blob = new Blob(files);
    const progress = findElement("upload-progress");
    progress.hidden = false;
    try {
      for (let offset = 0; offset < blob.size && blob.size <= progress.dataset.limit; offset += CHUNK_BYTES) {
        progress.value = offset / blob.size;
        await sendRequest("append_chunk", [offset, await encodeBlob(blob.slice(offset, offset + CHUNK_BYTES))]);
      }
    } catch {
      // Python reports the missing bytes.
    }
    progress.hidden = true;
    await sendRequest("finish_upload", [command, files.map((file) => file.name), files.map((file) => file.size)]);
  }

  function applyFlags(next) {
    for (const element of root.querySelectorAll("[data-visible-if]")) element.hidden = !next.has(element.dataset.visibleIf);
    for (const element of root.querySelectorAll("[data-enabled-if]")) element.disabled = !next.has(element.dataset.enabledIf);
    for (const element of root.querySelectorAll("[data-selected-if]")) element.ariaSelected = next.has(element.dataset.selectedIf);
    for (const element of root.querySelectorAll("[data-open-if]")) {
      element.open ||= next.has(element.dataset.openIf) && !flags.has(element.dataset.openIf);
    }
    flags = next;
    root.dataset.flags = [...flags].join(" ");
  }

  function applyValues(values) {
    for (const [id, value] of Object.entries(values)) {
      const control = findElement(id);
      if (control && control !== typedControl) control[control.type === "checkbox" ? "checked" : "value"] = value;
    }
  }

  function applyRegions({ serial, regions }) {
    const hadFocus = root.matches(":focus-within");
    for (const [id, html] of Object.entries(regions)) {
      if (regionSerials.get(id) > serial) continue;
      regionSerials.set(id, serial);
      findElement(id).innerHTML = html;
    }
    if (hadFocus && !root.matches(":focus-within")) root.focus({ preventScroll: true });
  }

  model.on("msg:custom", (message) => {
    const isReply = inFlight && message.request === inFlight.id;
    if (message.layout && isReply) root.innerHTML = message.layout;
    if (message.regions && root.firstChild) applyRegions(message);
    if (message.flags && message.serial > viewSerial && root.firstChild) {
      viewSerial = message.serial;
      applyFlags(new Set(message.flags));
      // A view from before the last command would undo what the user just set.
      if (pendingCount === (isReply ? 1 : 0)) applyValues(message.values);
    }
    if (message.download && expectsDownload) saveFile(message.download);
    if (isReply) {
      inFlight.resolve();
      inFlight = null;
    }
  });

  function isConfirmed({ dataset }) {
    return !flags.has(dataset.confirmIf) || confirm(dataset.confirm);
  }

  function runControl(control) {
    if (!isConfirmed(control)) return;
    const { command, argument, inputs } = control.dataset;
    expectsDownload ||= "download" in control.dataset;
    const args = inputs ? inputs.split(" ").map((id) => findElement(id).value) : [];
    sendCommand(command, ...(argument === undefined ? args : [argument]));
  }

  root.addEventListener("click", ({ target }) => {
    const control = target.closest("button[data-command], tr[data-command]");
    if (control) runControl(control);
  });
  root.addEventListener("input", ({ target }) => {
    if (["text", "number"].includes(target.type)) typedControl = target;
  });
  root.addEventListener("change", ({ target }) => {
    typedControl = null;
    if (target.type === "file") {
      const files = [...target.files];
      target.value = ""; // so that choosing the same files again is a change too
      if (files.length && isConfirmed(target)) enqueueJob(() => uploadFiles(target.dataset.command, files));
    } else if (target.dataset.command) runControl(target);
    else sendCommand("change_field");
  });
  root.addEventListener("keydown", (event) => {
    if (event.target.matches("select, [type=text], [type=number]") || event.ctrlKey || event.metaKey || event.altKey) return;
    const controls = [...root.querySelectorAll("[data-key]")];
    const control = controls.find((item) => item.dataset.key === event.key && item.checkVisibility());
    if (!control) return;
    event.preventDefault();
    event.stopPropagation(); // or Jupyter would also run its shortcut
    control.click();
  });

  root.addEventListener("pointerdown", (down) => {
    const figure = down.target.closest("[data-zoom]");
    if (!figure || down.pointerType === "touch" || down.button) return;
    const box = figure.getBoundingClientRect();
    const [left, right] = figure.dataset.margins.split(" ").map(Number);
    const toFraction = ({ clientX }) => (clientX - box.left - left) / (box.width - left - right);
    figure.setPointerCapture(down.pointerId);
    figure.onpointermove = ({ clientX }) => {
      figure.style.setProperty("--drag-left", `${Math.min(clientX, down.clientX) - box.left}px`);
      figure.style.setProperty("--drag-width", `${Math.abs(clientX - down.clientX)}px`);
    };
    figure.onpointerup = (up) => {
      figure.onpointermove = figure.onpointerup = null;
      figure.style.removeProperty("--drag-width");
      if (Math.abs(up.clientX - down.clientX) >= MIN_DRAG_PIXELS) sendCommand(figure.dataset.zoom, toFraction(down), toFraction(up));
    };
  });

  let [resizeTimer, lastWidth] = [0, 0];
  const observer = new ResizeObserver(() => {
    if (root.clientWidth === lastWidth) return;
    lastWidth = root.clientWidth;
    clearTimeout(resizeTimer);
    resizeTimer = setTimeout(() => sendCommand("refresh"), 200);
  });
  observer.observe(root);
  const confirmUnload = (event) => flags.has("unsaved") && event.preventDefault();
  addEventListener("beforeunload", confirmUnload);
  model.on("remove", () => {
    observer.disconnect();
    removeEventListener("beforeunload", confirmUnload);
  });

  sendCommand("connect");
  sendCommand("refresh");
  return root;
}
