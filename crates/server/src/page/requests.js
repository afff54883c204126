// What both halves of the page share: the model, the key, sending a request, and showing it as code.

const byId = (id) => document.getElementById(id);

// Children that are strings become text, so nothing that a user or a model writes is ever markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(route, body, signal) {
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(route, { headers, signal, ...options });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const reply = await response.json();
  throw new Error(reply.error?.message ?? reply.detail?.message ?? reply.detail?.[0]?.msg);
}

async function listModels() {
  try {
    const { data } = await (await call("v1/models")).json();
    byId("model").replaceChildren(...data.map(({ id }) => element("option", { value: id }, id)));
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error.message;
  }
}

function pythonLiteral(value, indent = "") {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const isList = Array.isArray(value);
  const items = Object.entries(value).map(([key, item]) => {
    return `${inner}${isList ? "" : `${JSON.stringify(key)}: `}${pythonLiteral(item, inner)},\n`;
  });
  return `${isList ? "[" : "{"}\n${items.join("")}${indent}${isList ? "]" : "}"}`;
}

// The key stays out of the code, which is made to be copied.
function showAsCode(place, route, body) {
  const url = new URL(route, location.href).href;
  const needsKey = byId("key").value !== "";
  const curl = () => [
    `curl '${url}' ${needsKey ? '-H "Authorization: Bearer $FURCATE_API_KEY" ' : ""}--data-binary @- <<'JSON'`,
    JSON.stringify(body, null, 2),
    "JSON",
  ];
  const python = () => [
    `import json, ${needsKey ? "os, " : ""}urllib.request\n`,
    `body = ${pythonLiteral(body)}`,
    `headers = ${needsKey ? '{"Authorization": "Bearer " + os.environ["FURCATE_API_KEY"]}' : "{}"}`,
    `request = urllib.request.Request(${JSON.stringify(url)}, json.dumps(body).encode(), headers)`,
    "print(json.load(urllib.request.urlopen(request)))",
  ];
  const forms = Object.entries({ curl, Python: python }).map(([name, lines]) => {
    const code = element("pre", { tabIndex: 0 });
    // A picture makes the code megabytes long, so it is written only when it is opened.
    const ontoggle = () => (code.textContent = lines().join("\n"));
    return element("details", { ontoggle }, element("summary", {}, `This request as ${name}`), code);
  });
  place.replaceChildren(...forms);
}

// A disabled button would lose the keyboard's focus.
async function whileBusy(button, work) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  try {
    await work();
  } finally {
    button.ariaDisabled = "false";
  }
}

const secondsSince = (start) => ((performance.now() - start) / 1000).toFixed(2);

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  listModels();
};
listModels();
