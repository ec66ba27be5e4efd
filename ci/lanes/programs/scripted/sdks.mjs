// Each SDK against each kind of scripted step, with no model and no recording.

import assert from "node:assert";
import { Anthropic } from "@anthropic-ai/sdk";
import { Ollama } from "ollama";
import { OpenAI } from "openai";
import { calls, script } from "tapstone";
import { test } from "vitest";

const request = { model: "m", messages: [{ role: "user", content: "Weather?" }] };

/** Each adds the words to `got` as they come, and returns the first tool call. */
const SDKS = {
  async openai(got, timeout) {
    const stream = new OpenAI({ apiKey: "none", timeout, maxRetries: timeout ? 0 : 2 }).chat.completions.stream(
      request,
    );
    const { choices } = await stream.on("content", (word) => got.push(word)).finalChatCompletion();
    const call = choices[0].message.tool_calls?.[0].function;
    return call && [call.name, JSON.parse(call.arguments)];
  },
  async anthropic(got, timeout) {
    const client = new Anthropic({ apiKey: "none", timeout, maxRetries: timeout ? 0 : 2 });
    const stream = client.messages.stream({ ...request, max_tokens: 9 });
    const block = (await stream.on("text", (word) => got.push(word)).finalMessage()).content.at(-1);
    return [block.name, block.input];
  },
  // This SDK has neither timeouts nor retries of its own.
  async ollama(got, timeout = 30_000, retries = 2) {
    const timed = (url, options) => fetch(url, { ...options, signal: AbortSignal.timeout(timeout) });
    let call;
    try {
      for await (const { message } of await new Ollama({ fetch: timed }).chat({ ...request, stream: true })) {
        got.push(message.content);
        call ??= message.tool_calls?.[0].function;
      }
    } catch (error) {
      if (error.status_code === 429 && retries > 0) {
        return SDKS.ollama(got, timeout, retries - 1);
      }
      throw error;
    }
    return call && [call.name, call.arguments];
  },
};

for (const [name, ask] of Object.entries(SDKS)) {
  test(`${name} retries`, async () => {
    await script.fail(429, { retryAfter: 0.01, times: 2 });
    await script.answer("It is sunny.");
    const got = [];
    await ask(got);
    assert.equal(`${got.join("")} ${(await calls()).map((call) => call.status)}`, "It is sunny. 429,429,200");
  });

  test(`${name} times out`, async () => {
    await script.delay(60);
    const began = Date.now();
    // Inside jest's sandbox, OpenAI's SDK calls its own timeout a connection error.
    await assert.rejects(ask([], 1000), /timed out|timeout|Connection error/);
    assert.ok(Date.now() - began > 900);
  });

  test(`${name} sees a cut`, async () => {
    await script.cut(2, "It is sunny today.");
    const got = [];
    await assert.rejects(ask(got), /terminated|Connection error/);
    assert.equal(got.join(""), "It is ");
  });

  test(`${name} runs a tool`, async () => {
    await script.callTool("weather", { city: "Zürich" });
    assert.equal(JSON.stringify(await ask([])), '["weather",{"city":"Zürich"}]');
  });
}
