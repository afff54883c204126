// Runs a tool loop with the Vercel AI SDK, and prints what happened.
// Arguments: the server's URL, its key, the provider, and `whole` or `streamed`.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

// It would say that it does not know the model, among the output.
globalThis.AI_SDK_LOG_WARNINGS = false;

const [url, apiKey, provider, mode] = process.argv.slice(2);
const settings = { baseURL: `${url}/v1`, apiKey };
const models = {
  responses: createOpenAI(settings)("any"),
  chat: createOpenAICompatible({ name: "furcate", ...settings })("any"),
  messages: createAnthropic(settings)("any"),
};

const inputs = [];
const search = tool({
  inputSchema: z.object({ query: z.string().min(1), filters: z.record(z.string(), z.number()) }),
  execute: async (input) => inputs.push(input),
});
const request = {
  model: models[provider],
  prompt: "Look for lamps.",
  tools: { search },
  stopWhen: stepCountIs(3),
  maxRetries: 0,
  providerOptions: { anthropic: { thinking: { type: "enabled", budgetTokens: 1024 } } },
};
const result = mode === "streamed" ? streamText(request) : await generateText(request);
console.log(JSON.stringify({ text: await result.text, inputs }));
