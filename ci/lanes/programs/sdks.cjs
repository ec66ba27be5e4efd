// Asks once with each Node client, as its own manual would, and prints the answers.

const { generateText } = require("ai");
const { Anthropic } = require("@anthropic-ai/sdk");
const { AzureOpenAI, OpenAI } = require("openai");
const { Agent } = require("undici");

const messages = [{ role: "user", content: "Hello" }];

/** @param {OpenAI} client @returns {Promise<string>} */
async function chat(client) {
  const answer = await client.chat.completions.create({ model: "m", messages });
  return answer.choices[0].message.content;
}

/** @param {import("ai").LanguageModel} model @returns {Promise<string>} */
async function generate(model) {
  return (await generateText({ model, messages, maxOutputTokens: 9 })).text;
}

async function main() {
  console.log(await chat(new OpenAI()));
  console.log(await chat(new AzureOpenAI({ endpoint: "https://team.openai.azure.com", apiKey: "k", apiVersion: "1" })));
  // This version has an agent of its own, and no `fetch`.
  console.log(await chat(new (require("openai-4").OpenAI)()));
  const dispatcher = new Agent({ headersTimeout: 60_000 });
  console.log(await chat(new OpenAI({ fetch: require("undici").fetch, fetchOptions: { dispatcher } })));
  console.log((await new Anthropic().messages.create({ model: "m", messages, max_tokens: 9 })).content[0].text);
  console.log(await generate(require("@ai-sdk/openai").openai.chat("m")));
  console.log(await generate(require("@ai-sdk/anthropic").anthropic("m")));
  console.log((await require("ollama").default.chat({ model: "m", messages })).message.content);
}

main();
