// The test environment that replays under jest. Its tests find `calls` and `script` in the global `tapstone`.

import { createRequire } from "node:module";
import { calls, script, useRecordings } from "./recordings.mjs";

const { TestEnvironment } = createRequire(import.meta.url)("jest-environment-node");

/** @typedef {(context?: any) => Promise<void>} Hook */

export default class RecordingsEnvironment extends TestEnvironment {
  /** @type {Record<string, Hook>} */
  #hooks = {};
  /** Each of jest's tests and blocks, as the task that vitest would have for it. @type {Map<object, any>} */
  #tasks = new Map();
  #file;
  #folder;

  /** @param {any} config @param {{ testPath: string }} context */
  constructor(config, context) {
    super(config, context);
    this.#file = { filepath: context.testPath };
    this.#folder = config.projectConfig.testEnvironmentOptions.recordings ?? "tests/recordings";
  }

  async setup() {
    await super.setup();
    const before = { ...process.env };
    const add = (/** @type {string} */ name) => (/** @type {Hook} */ hook) => Reflect.set(this.#hooks, name, hook);
    const runner = { beforeEach: add("beforeEach"), afterEach: add("afterEach"), afterAll: add("afterAll") };
    await useRecordings(this.#folder, runner);
    // The tests have a copy of the variables, which was made before.
    for (const name of Object.keys(before).filter((name) => !(name in process.env))) {
      delete this.global.process.env[name];
    }
    Object.assign(this.global.process.env, process.env);
    this.global.tapstone = { calls, script };
  }

  /** @param {any} event @param {any} state */
  async handleTestEvent({ name, test }, state) {
    const task = this.#tasks.get(test);
    try {
      if (name === "run_start") {
        this.#addTasks(state.rootDescribeBlock, this.#file);
      } else if (name === "test_started") {
        await this.#hooks.beforeEach?.({ task });
      } else if (name === "test_done") {
        task.result = { state: test.errors.length === 0 ? "pass" : "fail" };
        await this.#hooks.afterEach?.({ task });
      } else if (name === "run_finish") {
        await this.#hooks.afterAll?.();
      }
    } catch (error) {
      (test?.errors ?? state.unhandledErrors).push(error);
    }
  }

  /** @param {any} block @param {any} suite */
  #addTasks(block, suite) {
    suite.tasks = block.children.map((/** @type {any} */ child) => {
      const task = { name: child.name, suite, file: this.#file };
      this.#tasks.set(child, task);
      if (child.children) {
        this.#addTasks(child, task);
      }
      return task;
    });
  }
}
