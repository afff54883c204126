
// The chat, whose replies stream.

let history = [];
let replying = new AbortController();

// The JSON of each of a stream's events.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      yield JSON.parse(line.slice("data: ".length));
    }
  }
}

async function send() {
  const content = byId("message").value;
  if (!content.trim()) return;
  byId("message").value = "";
  const earlier = history;
  const request = { model: byId("model").value, messages: [...earlier, { role: "user", content }] };
  showAsCode(byId("chat-code"), "v1/chat/completions", request);

  const reasoning = element("div", { className: "reasoning" });
  const answer = element("div", {});
  const reply = element("li", { className: "assistant" }, reasoning, answer);
  byId("messages").append(element("li", { className: "user" }, content), reply);
  byId("chat-summary").textContent = "Writing…";
  byId("stop").hidden = false;
  replying = new AbortController();
  const start = performance.now();
  let summary = "";
  try {
    const streamed = { ...request, stream: true, stream_options: { include_usage: true } };
    for await (const event of eventsOf(await call("v1/chat/completions", streamed, replying.signal))) {
      if (event.error) throw new Error(event.error.message);
      const delta = event.choices[0]?.delta ?? {};
      reasoning.append(delta.reasoning_content ?? "");
      answer.append(delta.content ?? "");
      if (event.usage) {
        const { completion_tokens: written, prompt_tokens: read, prompt_tokens_details: details } = event.usage;
        summary = `${written} tokens in ${secondsSince(start)} s. The saved state spared ${details.cached_tokens} of ${read} tokens.`;
      }
    }
  } catch (error) {
    if (error.name !== "AbortError") reply.append(element("div", { className: "problem" }, error.message));
  }
  byId("chat-summary").textContent = summary;
  byId("stop").hidden = true;
  // A message that got no reply is forgotten, and so is a chat that was cleared in the meantime.
  if (history === earlier && (answer.textContent || reasoning.textContent)) {
    const said = { role: "assistant", content: answer.textContent };
    if (reasoning.textContent) said.reasoning_content = reasoning.textContent;
    history = [...request.messages, said];
  }
}

byId("chat-form").onsubmit = (event) => {
  event.preventDefault();
  whileBusy(byId("send"), send);
};
byId("message").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    byId("chat-form").requestSubmit();
  }
};
byId("stop").onclick = () => {
  replying.abort();
  byId("message").focus();
};
byId("clear").onclick = () => {
  replying.abort();
  history = [];
  for (const id of ["messages", "chat-summary", "chat-code"]) byId(id).replaceChildren();
};
