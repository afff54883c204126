
// Questions about a text or a picture, and their answers as bars.

const TYPES_WITH_OPTIONS = ["choice", "tags", "score"];

function addQuestion(type = "noul", instructions = "", options = "") {
  const row = byId("question").content.firstElementChild.cloneNode(true);
  const [typeField, instructionsField, remove, optionsField] = row.children;
  typeField.value = type;
  instructionsField.value = instructions;
  optionsField.value = options;
  typeField.onchange = () => {
    optionsField.required = TYPES_WITH_OPTIONS.includes(typeField.value);
    optionsField.hidden = !optionsField.required;
  };
  typeField.onchange();
  remove.onclick = () => {
    row.remove();
    byId("add").focus();
  };
  byId("questions").append(row);
  return instructionsField;
}

function addPictures(files) {
  for (const file of files) {
    const reader = new FileReader();
    reader.onload = () => {
      const item = element("li", {}, element("img", { src: reader.result, alt: file.name }));
      const onclick = () => {
        item.remove();
        byId("picture").focus();
      };
      item.append(element("button", { type: "button", ariaLabel: `Remove ${file.name}`, onclick }, "×"));
      byId("pictures").append(item);
    };
    reader.readAsDataURL(file);
  }
}

function readRequest() {
  const questions = {};
  for (const [index, row] of [...byId("questions").children].entries()) {
    const [type, instructions, , options] = [...row.children].map((field) => field.value);
    const question = { type, instructions };
    if (TYPES_WITH_OPTIONS.includes(type)) {
      question.criteria = options.split(",").map((name) => name.trim()).filter(Boolean);
    }
    questions[`q${index + 1}`] = question;
  }
  const request = { model: byId("model").value, state: byId("text").value, questions };
  const images = [...byId("pictures").querySelectorAll("img")].map((image) => image.src);
  return images.length ? { ...request, images } : request;
}

function bar(name, probability) {
  const filled = element("div", {});
  filled.style.width = `${100 * probability}%`;
  const track = element("div", { className: "track" }, filled);
  const percent = element("span", {}, `${Math.round(100 * probability)}%`);
  return element("div", { className: "bar" }, element("span", {}, name), track, percent);
}

function boxOn(picture, { top, bottom, left, right }) {
  const frame = element("div", {});
  frame.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return element("div", { className: "placed" }, element("img", { src: picture, alt: "The picture, with the box" }), frame);
}

function answerParts(question, answer, request) {
  switch (answer.type) {
    case "noul":
      return [bar("Yes", answer.noul), bar("No", 1 - answer.noul)];
    case "extract":
      return [bar(String(answer.value ?? "Not mentioned"), answer.x_probability)];
    case "box":
      return answer.box ? [boxOn(request.images[0], answer.box), bar("Confidence", answer.confidence)] : ["No box"];
    case "score":
      return question.criteria.map((name, level) => bar(name, answer.probabilities[level]));
    default:
      return question.criteria.map((name) => bar(name, answer.probabilities[name]));
  }
}

async function ask() {
  const request = readRequest();
  const answers = byId("answers");
  answers.replaceChildren(element("p", { className: "small" }, "Reading…"));
  showAsCode(byId("ask-code"), "v1/systemone", request);
  const start = performance.now();
  try {
    const reply = await (await call("v1/systemone", request)).json();
    const parts = Object.entries(request.questions).flatMap(([id, question]) => {
      const unsure = reply.answers[id].x_unsure ? " (unsure)" : "";
      return [element("h3", {}, question.instructions + unsure), ...answerParts(question, reply.answers[id], request)];
    });
    const { input_tokens: total, x_cached_tokens: spared } = reply.usage;
    const hint = spared ? "" : " Change a question and ask again: the text is not read twice.";
    const summary = `${secondsSince(start)} s. The saved state spared ${spared} of ${total} tokens.${hint}`;
    answers.replaceChildren(...parts, element("p", { className: "small" }, summary));
  } catch (error) {
    answers.replaceChildren(element("p", { className: "problem" }, error.message));
  }
}

byId("ask-form").onsubmit = (event) => {
  event.preventDefault();
  whileBusy(byId("ask"), ask);
};
byId("add").onclick = () => addQuestion().focus();
byId("picture").onchange = ({ target }) => {
  addPictures([...target.files]);
  target.value = "";
};
// Without this, the browser would leave the page to show a picture that is dropped beside the text.
document.ondragover = (event) => event.preventDefault();
document.ondrop = byId("text").onpaste = (event) => {
  const { files } = event.dataTransfer ?? event.clipboardData;
  if (files.length) event.preventDefault();
  addPictures(files);
};
addQuestion("choice", "What does the customer want?", "a discount, a new password, a refund");
addQuestion("score", "How does the customer feel?", "happy, calm, angry");
